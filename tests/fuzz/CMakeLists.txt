# For editors and the linter. ./run builds the fuzzer itself, with clang.
add_library(ptx_fuzzer OBJECT EXCLUDE_FROM_ALL ptx_fuzzer.cpp)
target_include_directories(ptx_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ptx_fuzzer PRIVATE halfcheck_emulator)

# ./run-readers builds the program. Other builds only show its source to the linter.
if(HALFCHECK_SANITIZE STREQUAL "address")
  add_executable(readers_fuzzer EXCLUDE_FROM_ALL readers_fuzzer.cpp)
  target_link_options(readers_fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(readers_fuzzer OBJECT EXCLUDE_FROM_ALL readers_fuzzer.cpp)
endif()
target_link_libraries(readers_fuzzer PRIVATE halfcheck_draft halfcheck_spec halfcheck_report)
