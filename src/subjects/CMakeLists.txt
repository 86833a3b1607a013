halfcheck_library(subjects halfcheck_ops halfcheck_device halfcheck_emulator)
file(GLOB draft_sources CONFIGURE_DEPENDS draft/*.cpp)
target_sources(halfcheck_subjects PRIVATE ${draft_sources})
target_link_libraries(halfcheck_subjects PRIVATE TBB::tbb)
set_source_files_properties(tool.cpp PROPERTIES
  COMPILE_DEFINITIONS HALFCHECK_BUILD_NVCC="${HALFCHECK_NVCC}")

add_subdirectory(builtin)
