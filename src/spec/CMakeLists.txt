halfcheck_library(spec halfcheck_ops)
