halfcheck_test(spec halfcheck_spec)
