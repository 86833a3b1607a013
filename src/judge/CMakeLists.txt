halfcheck_library(judge halfcheck_tensor)
find_path(HALFCHECK_HIGHWAY hwy/highway.h REQUIRED)
target_include_directories(halfcheck_judge SYSTEM PRIVATE ${HALFCHECK_HIGHWAY})
# AVX-512, AVX2 and plain code are enough.
target_compile_definitions(halfcheck_judge PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
