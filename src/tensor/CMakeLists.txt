halfcheck_library(tensor halfcheck_formats)
target_compile_options(halfcheck_tensor PUBLIC -fopenmp-simd -fno-trapping-math)
