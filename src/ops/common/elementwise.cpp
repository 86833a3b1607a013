#include "ops/common/elementwise.hpp"

#include "inputs/values.hpp"

namespace halfcheck {

void add_length_cases(CaseList& list, std::string_view pattern, std::string_view settings) {
  list.smoke(pattern, "n=1031,{}", settings);
  for (const int n : {0, 1, 7, 8, 33, 255, 256, 257, 4097, 70001}) {
    list.standard(pattern, "n={},{}", n, settings);
  }
  list.standard(pattern, "n=1024,offset=1,{}", settings);
  list.full(pattern, "n=16777219,{}", settings);
}

void fill_every_value(InputBuilder& in, const std::string& name) {
  in.fill_bits(name,
               [](const Cell& cell) { return code_at(cell.index, cell.draw(), cell.format); });
}

}  // namespace halfcheck
