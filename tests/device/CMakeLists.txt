add_subdirectory(doubles)

# The main() of a test that opens the CUDA device.
add_library(cuda_test_main OBJECT main.cpp)
target_link_libraries(cuda_test_main PUBLIC halfcheck_cuda GTest::gtest INTERFACE doubles)

halfcheck_test(device cuda_test_main)
target_compile_definitions(device_test PRIVATE HALFCHECK_TOOLKIT="${HALFCHECK_TOOLKIT}")

add_test(NAME cuda_end_to_end
  COMMAND ${HALFCHECK_PYTHON} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST cuda_end_to_end PROPERTY ENVIRONMENT
  HALFCHECK=${PROJECT_BINARY_DIR}/halfcheck HALFCHECK_DOUBLES=$<TARGET_FILE_DIR:driver_double>)
