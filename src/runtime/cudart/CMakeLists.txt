write_api_tables(runtime "_*cuda" halfcheck_unsupported_in_runtime cudaError cuda_runtime_api.h driver_types.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(stand_in_runtime SHARED ${sources} ${CMAKE_CURRENT_BINARY_DIR}/runtime_rest.cpp)
target_include_directories(stand_in_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(stand_in_runtime PRIVATE stand_in_driver halfcheck_cuda_headers)
make_stand_in(stand_in_runtime cudart ${HALFCHECK_CUDA_MAJOR} libcudart.so.${HALFCHECK_CUDA_MAJOR}
  ${PROJECT_BINARY_DIR}/cuda)
