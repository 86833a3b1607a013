halfcheck_test(ops halfcheck_ops)
