#pragma once

// The form of a Highway function that suits this CPU. Highway's own dispatch needs its library,
// which spends 3 ms on calibrating a timer at every start.
#define HALFCHECK_DISPATCH(function)                        \
  (__builtin_cpu_supports("x86-64-v4")   ? N_AVX3::function \
   : __builtin_cpu_supports("x86-64-v3") ? N_AVX2::function \
                                         : HWY_STATIC_DISPATCH(function))
