halfcheck_test(judge halfcheck_judge)
