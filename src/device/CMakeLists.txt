add_library(halfcheck_device INTERFACE)
target_link_libraries(halfcheck_device INTERFACE halfcheck_ptx)

add_subdirectory(cuda)
