halfcheck_test(judge halfcheck_judge)
set_source_files_properties(statistics_test.cpp PROPERTIES COMPILE_OPTIONS -O2
                            SKIP_PRECOMPILE_HEADERS ON)
