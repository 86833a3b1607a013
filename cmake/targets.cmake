# halfcheck_library(NAME LIBRARIES...) builds this folder's sources as halfcheck_NAME.
function(halfcheck_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(halfcheck_${name} STATIC ${sources})
  target_include_directories(halfcheck_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(halfcheck_${name} PUBLIC ${ARGN})
  target_precompile_headers(halfcheck_${name} PRIVATE ${HALFCHECK_PRECOMPILED})
  if(name IN_LIST HALFCHECK_OPTIMISED)
    target_compile_options(halfcheck_${name} PRIVATE -O1)
  endif()
endfunction()

# halfcheck_test(NAME LIBRARIES...) builds this folder's *_test.cpp files as NAME_test.
function(halfcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test bodies are long and run once, so optimising them costs more than it saves.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
