halfcheck_library(results halfcheck_judge)
target_compile_definitions(halfcheck_results PUBLIC HALFCHECK_VERSION="${PROJECT_VERSION}")
