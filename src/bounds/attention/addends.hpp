#pragma once

#include "bounds/addends.hpp"
#include "bounds/attention/memory.hpp"

namespace halfcheck::attention {

// The terms p v of one output element.
Addends output_addends(const Attention& attention, std::int64_t index);

}  // namespace halfcheck::attention
