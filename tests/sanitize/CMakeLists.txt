# The program's main paths, small enough for a sanitizer. Other builds run all of tests/cli.
if(HALFCHECK_SANITIZE)
  function(halfcheck_path name status)
    add_test(NAME path.${name} COMMAND sh -c "\"$@\"; test $? = ${status}" -
             $<TARGET_FILE:halfcheck> ${ARGN})
    set_property(TEST path.${name} PROPERTY ENVIRONMENT
                 HALFCHECK_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
  endfunction()

  set(smoke --size smoke --dtype bf16 --backend emulator)
  halfcheck_path(every_op 0 ${smoke} --json all.json --html all.html --junit all.xml)
  halfcheck_path(fault 1 ${smoke} --kernel ${PROJECT_SOURCE_DIR}/kernels/faulty/half_accumulator.json
                 --save-failures failures --json fault.json --html fault.html)
  halfcheck_path(verify 1 verify failures)
  halfcheck_path(merge 1 merge fault.json --markdown fault.md)
  halfcheck_path(export 0 export --size smoke --op softmax,embedding --dtype f16 --out cases)
  halfcheck_path(exec 0 ${smoke} --op softmax --exec
                 "${HALFCHECK_PYTHON} ${PROJECT_SOURCE_DIR}/configs/examples/numpy_function.py")
  set_property(TEST path.fault PROPERTY FIXTURES_SETUP failures)
  set_property(TEST path.verify path.merge PROPERTY FIXTURES_REQUIRED failures)
endif()
