find_library(MPFR_LIBRARY mpfr REQUIRED)
halfcheck_test(formats halfcheck_formats halfcheck_cuda_headers ${MPFR_LIBRARY})
