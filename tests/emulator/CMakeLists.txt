halfcheck_test(emulator halfcheck_emulator halfcheck_tensor TBB::tbb)
target_sources(emulator_test PRIVATE harness.cpp)

function(test_ptx source arch output)
  add_custom_command(OUTPUT ${output} DEPENDS ${source}
    COMMAND ${HALFCHECK_NVCC} -ptx -std=c++17 -lineinfo -arch=sm_${arch}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output})
  target_sources(emulator_test PRIVATE ${output})
endfunction()

set(ptx ${CMAKE_CURRENT_BINARY_DIR}/kernels.ptx)
test_ptx(kernels.cu 80 ${ptx})
set(tensor_core_ptx ${CMAKE_CURRENT_BINARY_DIR}/tensor_cores_)
foreach(arch IN ITEMS 80 89 90a)
  test_ptx(tensor_cores.cu ${arch} ${tensor_core_ptx}${arch}.ptx)
endforeach()
target_compile_definitions(emulator_test PRIVATE KERNELS_PTX="${ptx}"
                                                 TENSOR_CORE_PTX="${tensor_core_ptx}")
