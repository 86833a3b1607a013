write_api_tables(driver cu halfcheck_unsupported CUDA_ERROR_ cuda.h)

# All but the machine, which the tests' double of the driver has one of its own for.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX stand_in.cpp$)
add_library(halfcheck_driver_api OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/driver_rest.cpp)
target_include_directories(halfcheck_driver_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(halfcheck_driver_api PUBLIC halfcheck_runtime halfcheck_cuda_headers ${CMAKE_DL_LIBS})
target_precompile_headers(halfcheck_driver_api REUSE_FROM source_headers)

add_library(stand_in_driver SHARED stand_in.cpp)
target_link_libraries(stand_in_driver PRIVATE halfcheck_driver_api)
make_stand_in(stand_in_driver cuda 1 "" ${PROJECT_BINARY_DIR}/cuda)
