halfcheck_library(inputs halfcheck_formats)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
target_include_directories(halfcheck_inputs SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})

# GCC vectorises Random123's rounds at -O3, and never under `omp simd`.
set_source_files_properties(random.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
