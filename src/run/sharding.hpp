#pragma once

#include "run/plan.hpp"

namespace halfcheck {

// Leaves in the plan just the cases of shard `index` of `count`, counted from 1, and describes it.
// Every machine splits one plan the same way. `settings` are any others that shards must share.
Shard keep_shard(Plan& plan, std::int64_t index, std::int64_t count, const std::string& settings);

}  // namespace halfcheck
