halfcheck_library(cuda halfcheck_device halfcheck_formats ${CMAKE_DL_LIBS})
target_link_libraries(halfcheck_cuda PRIVATE halfcheck_cuda_headers)

# A toolkit may keep cuBLAS where the loader does not look.
set_source_files_properties(cublas.cpp PROPERTIES
  COMPILE_DEFINITIONS HALFCHECK_TOOLKIT="${HALFCHECK_TOOLKIT}")
