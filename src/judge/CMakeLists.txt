halfcheck_library(judge halfcheck_tensor)
target_compile_options(halfcheck_judge PUBLIC -fopenmp-simd -fno-trapping-math)
