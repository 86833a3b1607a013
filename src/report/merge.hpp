#pragma once

#include "results/results.hpp"

namespace halfcheck {

struct NamedReport {
  std::string name;
  Report report;
};

// The report that one run of all the shards' cases would have given. One whole report comes back as
// it is. Throws InputError for shards that are missing, doubled or from different runs.
Report merge(std::vector<NamedReport> shards);

}  // namespace halfcheck
