add_library(halfcheck_nvcc_flags OBJECT nvcc_flags.cpp)
target_include_directories(halfcheck_nvcc_flags PUBLIC ${PROJECT_SOURCE_DIR}/src)

add_library(halfcheck_loader MODULE loader.cpp)
target_link_libraries(halfcheck_loader PRIVATE halfcheck_nvcc_flags ${CMAKE_DL_LIBS})
target_compile_definitions(halfcheck_loader PRIVATE ${HALFCHECK_CUDART_DEFINITION})
set_target_properties(halfcheck_loader PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
# Every process loads it, apart from its own libraries, so it brings as little as it can.
target_link_options(halfcheck_loader PRIVATE -static-libstdc++ -static-libgcc -fno-sanitize=all
  LINKER:--gc-sections,--exclude-libs,ALL,--as-needed)
foreach(target IN ITEMS halfcheck_nvcc_flags halfcheck_loader)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
