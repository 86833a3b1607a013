set(ptx ${CMAKE_CURRENT_BINARY_DIR}/kernels.ptx)
add_custom_command(OUTPUT ${ptx} DEPENDS kernels.cu
  COMMAND ${HALFCHECK_NVCC} -ptx -std=c++17 -lineinfo -arch=sm_80
          ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o ${ptx})

halfcheck_test(emulator halfcheck_emulator TBB::tbb)
target_sources(emulator_test PRIVATE harness.cpp ${ptx})
target_compile_definitions(emulator_test PRIVATE KERNELS_PTX="${ptx}")
