# For editors and the linter. ./run builds the fuzzer itself, with clang.
add_library(ptx_fuzzer OBJECT EXCLUDE_FROM_ALL ptx_fuzzer.cpp)
target_include_directories(ptx_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ptx_fuzzer PRIVATE halfcheck_emulator)
