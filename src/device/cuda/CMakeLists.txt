halfcheck_library(cuda halfcheck_device halfcheck_formats ${CMAKE_DL_LIBS})
target_link_libraries(halfcheck_cuda PRIVATE halfcheck_cuda_headers)

# NVIDIA's wheels put cuBLAS where the loader does not look.
cmake_path(GET HALFCHECK_CUDA_INCLUDE PARENT_PATH toolkit)
set_source_files_properties(cublas.cpp PROPERTIES
  COMPILE_DEFINITIONS HALFCHECK_TOOLKIT_LIBRARIES="${toolkit}/lib/")
