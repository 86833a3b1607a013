halfcheck_library(report halfcheck_judge)
target_compile_definitions(halfcheck_report PUBLIC HALFCHECK_VERSION="${PROJECT_VERSION}")
