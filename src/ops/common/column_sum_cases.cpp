#include "ops/common/column_sum_cases.hpp"

#include "ops/common/sum_cases.hpp"

namespace halfcheck {

// Each column of `grad` holds a sum's terms. x is the same in every row, so that the weight's
// gradient is that sum times one factor.
Op with_column_sum_cases(Op op) {
  for (const SumPattern& terms : sum_patterns()) {
    if (terms.name != "cancelling" && terms.name != "faint" && terms.name != "sparse") continue;
    op.patterns.push_back(
        {std::string(terms.name) + "_columns", [&terms](InputBuilder& in) {
           in.fill("x", [](const Cell& cell) { return cell.col % 2 == 0 ? 1 : -1; });
           in.fill("weight", normal_cell);
           SumInputs(in, terms).terms("grad", [rows = in["rows"]](const Cell& cell) {
             return SumPlace{cell.row, rows, cell.col};
           });
         }});
  }
  op.cases = [own = op.cases](CaseList& list) {
    own(list);
    for (const char* pattern : {"cancelling_columns", "faint_columns", "sparse_columns"}) {
      for (const char* shape : {"rows=67,cols=40", "rows=1031,cols=16", "rows=4100,cols=8"})
        list.standard(pattern, "{},with=weight", shape);
    }
    list.standard("sparse_columns", "rows=65539,cols=4,with=weight");
  };
  return op;
}

}  // namespace halfcheck
