halfcheck_library(toolchain halfcheck_device)
set_source_files_properties(tool.cpp PROPERTIES
  COMPILE_DEFINITIONS HALFCHECK_BUILD_NVCC="${HALFCHECK_NVCC}")
set_source_files_properties(launcher_text.cpp PROPERTIES COMPILE_DEFINITIONS ${HALFCHECK_CUDART_DEFINITION})
