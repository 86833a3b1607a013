halfcheck_test(bounds halfcheck_selftest halfcheck_emulator)
set_source_files_properties(long_sums_test.cpp PROPERTIES COMPILE_OPTIONS -O2
                            SKIP_PRECOMPILE_HEADERS ON)
