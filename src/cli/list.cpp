#include <algorithm>
#include <set>

#include "cli/commands.hpp"
#include "spec/expand.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

std::vector<DType> selected_dtypes(const Check& check, const Selection& selection) {
  std::vector<DType> dtypes = check.dtypes.empty() ? selection.dtypes : check.dtypes;
  if (dtypes.empty()) dtypes = check.op->dtypes;
  std::erase_if(dtypes, [&](DType dtype) { return !check.op->supports(dtype); });
  return dtypes;
}

void print_cases(const Check& check, DType dtype) {
  std::set<std::string> printed;
  for (const WantedCase& wanted : expand(check, dtype)) {
    if (const std::string id = wanted.recipe.id(); printed.insert(id).second)
      fmt::print("{}\n", id);
  }
}

}  // namespace

Exit list_command(const CheckOptions& options, bool lists_cases) {
  const Selection& selection = options.selection;
  const std::vector<Check> checks =
      select_checks(options.checks(), selection, [](const Op&) { return true; });
  std::size_t width = 0;
  for (const Check& check : checks) width = std::max(width, check.op->name.size());
  for (const Check& check : checks) {
    const std::vector<DType> dtypes = selected_dtypes(check, selection);
    if (lists_cases) {
      for (const DType dtype : dtypes) print_cases(check, dtype);
    } else if (!dtypes.empty()) {
      fmt::print("{:<{}}  {}\n", check.op->name, width, join(names_of(dtypes), " "));
    }
  }
  return Exit::passed;
}

}  // namespace halfcheck
