# Test doubles of NVIDIA's libraries, under the real ones' file names. They run on the emulator, and
# are found only by a process whose LD_LIBRARY_PATH names this folder.
add_library(driver_double SHARED driver.cpp script.cpp)
set_target_properties(driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(driver_double PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(driver_double PRIVATE halfcheck_driver_api)

add_library(cublas_double SHARED cublas.cpp)
set_target_properties(cublas_double PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
target_link_libraries(cublas_double PRIVATE driver_double halfcheck_tensor halfcheck_cuda_headers)

add_library(doubles INTERFACE)
add_dependencies(doubles driver_double cublas_double)
target_compile_definitions(doubles INTERFACE HALFCHECK_DOUBLES="$<TARGET_FILE_DIR:driver_double>")
