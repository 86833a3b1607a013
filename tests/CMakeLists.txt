find_package(GTest REQUIRED)
include(GoogleTest)

# Test bodies are long and run once, so optimising them costs more than it saves.
add_compile_options(-O0)
halfcheck_precompiled(test_headers <gmock/gmock.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt subjects/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
