find_program(HALFCHECK_PYTHON python3 REQUIRED DOC "A Python with scripts/requirements/test.txt")

file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module STEM name)
  add_test(NAME cli.${name} COMMAND ${HALFCHECK_PYTHON} -m pytest -q -rs -p no:cacheprovider ${module})
  set_property(TEST cli.${name} PROPERTY ENVIRONMENT HALFCHECK_PROGRAM=$<TARGET_FILE:halfcheck>
               HALFCHECK_TEST_NVCC=${HALFCHECK_NVCC}
               HALFCHECK_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache)
  set_property(TEST cli.${name} PROPERTY SKIP_RETURN_CODE 77)
endforeach()
# The longest test starts first, so that the others run beside it.
set_property(TEST cli.test_selftest PROPERTY COST 100)
