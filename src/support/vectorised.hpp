#pragma once

// Compiles a function's loops for AVX-512, AVX2 and baseline x86-64, and picks one at start-up.
// That choice is made before a sanitizer's runtime is ready, so sanitized builds go without.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HALFCHECK_VECTORISED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define HALFCHECK_VECTORISED
#endif
