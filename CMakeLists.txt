cmake_minimum_required(VERSION 3.22)
project(halfcheck VERSION 0.1.0 LANGUAGES CXX)

option(HALFCHECK_TESTS "Build the tests" ON)
option(HALFCHECK_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Without contraction, a formula has the same bits on every instruction set.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    -fopenmp-simd -fno-trapping-math -fno-math-errno -fPIC -fno-semantic-interposition
                    $<$<BOOL:${HALFCHECK_WERROR}>:-Werror>)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)

include(cmake/cuda.cmake)
include(cmake/sanitizers.cmake)
include(cmake/targets.cmake)

foreach(folder IN ITEMS support formats tensor ptx inputs bounds formula judge results ops device
                        emulator toolchain runtime manifest subjects diagnose draft spec report run
                        selftest cli)
  add_subdirectory(src/${folder})
endforeach()

include(cmake/install.cmake)

if(HALFCHECK_TESTS)
  # With pytest and jsonschema. scripts/setup --tests makes the one in .tools.
  find_program(HALFCHECK_PYTHON python3 REQUIRED HINTS ${PROJECT_SOURCE_DIR}/.tools/python/bin)
  enable_testing()
  add_subdirectory(tests)
endif()
