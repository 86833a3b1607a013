halfcheck_library(subjects halfcheck_manifest halfcheck_runtime)

add_subdirectory(builtin)
add_subdirectory(cublas)
