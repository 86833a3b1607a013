halfcheck_test(ptx halfcheck_ptx)
