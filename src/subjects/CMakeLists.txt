halfcheck_library(subjects halfcheck_manifest halfcheck_emulator)

add_subdirectory(builtin)
add_subdirectory(cublas)
