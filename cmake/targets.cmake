# Most files spend a quarter of their time on these headers, so they are compiled once.
set(common_headers <algorithm> <array> <chrono> <cmath> <filesystem> <fmt/format.h> <functional>
                   <map> <memory> <mutex> <optional> <set> <span> <variant> <vector>)
function(halfcheck_precompiled name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  target_precompile_headers(${name} PRIVATE ${common_headers} ${ARGN})
endfunction()
halfcheck_precompiled(source_headers)

# halfcheck_library(NAME LIBRARIES...) builds this folder's sources as halfcheck_NAME.
function(halfcheck_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(halfcheck_${name} STATIC ${sources})
  target_include_directories(halfcheck_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(halfcheck_${name} PUBLIC ${ARGN})
  if(name IN_LIST HALFCHECK_OPTIMISED)
    target_compile_options(halfcheck_${name} PRIVATE -O1)
  else()
    target_precompile_headers(halfcheck_${name} REUSE_FROM source_headers)
  endif()
endfunction()

# halfcheck_test(NAME LIBRARIES...) builds this folder's *_test.cpp files as NAME_test.
function(halfcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${name}_test REUSE_FROM test_headers)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
