# scripts/sanitize sets this. It needs clang.
set(HALFCHECK_SANITIZE "" CACHE STRING "address (with UBSan and the fuzzer), thread, or nothing")

if(HALFCHECK_SANITIZE STREQUAL "address")
  set(sanitizers address,undefined)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp
                      -fsanitize-coverage-allowlist=${PROJECT_SOURCE_DIR}/tests/fuzz/readers.txt)
elseif(HALFCHECK_SANITIZE STREQUAL "thread")
  set(sanitizers thread)
  add_compile_definitions(HALFCHECK_PLAIN_THREADS)
elseif(HALFCHECK_SANITIZE)
  message(FATAL_ERROR "HALFCHECK_SANITIZE is address or thread, not ${HALFCHECK_SANITIZE}")
endif()

if(HALFCHECK_SANITIZE)
  # These builds run once, so they are made quick to compile: a third of the time of -O1.
  set(CMAKE_CXX_FLAGS_RELEASE -O0)
  set(HALFCHECK_OPTIMISED support formats tensor)  # Small, and where the fuzzer's time goes.
  add_compile_options(-w -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${sanitizers})
endif()
