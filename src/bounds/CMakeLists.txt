halfcheck_library(bounds halfcheck_tensor)
find_path(HALFCHECK_HIGHWAY hwy/highway.h REQUIRED)
target_include_directories(halfcheck_bounds SYSTEM PUBLIC ${HALFCHECK_HIGHWAY})
# AVX-512, AVX2 and plain code are enough.
target_compile_definitions(halfcheck_bounds PUBLIC "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
# A product of two inputs is exact in f64, so fusing it changes no bit of their sum.
set_source_files_properties(product/strip_product.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
