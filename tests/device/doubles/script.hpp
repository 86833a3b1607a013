#pragma once

namespace halfcheck::doubles {

// Every function of the doubles calls this first, and returns its result unless that is 0.
//   HALFCHECK_DOUBLE_CALLS=FILE             appends each function's symbol to FILE
//   HALFCHECK_DOUBLE_SCRIPT=SYMBOL=ACTION   that function will "hang", "crash" or return a number
int scripted(const char* symbol);

}  // namespace halfcheck::doubles
