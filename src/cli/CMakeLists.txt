file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(halfcheck ${sources})
target_link_libraries(halfcheck PRIVATE halfcheck_selftest halfcheck_builtin halfcheck_cublas halfcheck_cuda
                                        halfcheck_draft halfcheck_emulator CLI11::CLI11)
target_precompile_headers(halfcheck REUSE_FROM source_headers)
set_target_properties(halfcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(halfcheck stand_in_runtime halfcheck_loader)
