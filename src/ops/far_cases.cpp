#include "ops/far_cases.hpp"

#include "ops/periodic.hpp"

namespace halfcheck {
namespace {

// The largest tensor has about 2^31 * 17 / 16 elements, times `scale`. So a whole band of blocks
// lies past the limit, and so does part of the work of each block of a grid-stride loop. Where a
// kernel may put an extent, or a 16th of one, on a grid's y or z, that stays under 65,536.
//
// No row or head at 2^32 has a size that divides it. An unsigned offset then wraps to the middle of
// one, and makes wrong values there, which a sample of the blocks can show.
std::vector<std::string> far_settings(const Op& op, const CaseList& list, std::int64_t scale) {
  using fmt::format;
  const std::string rows = scale == 1 ? "rows=557056,cols=4096" : "rows=594176,cols=7680";
  if (op.has_dimension("kv_len"))
    return {format("batch=13928,heads=4,kv_heads=4,q_len=640,kv_len=640,dim={}", 64 * scale)};
  if (op.has_dimension("len"))
    return {format("batch=8704,heads=4,len={},dim=128", scale == 1 ? 512 : 1088)};
  if (op.has_dimension("k")) {
    const std::int64_t k = 61440 * scale;
    if (!op.has_dimension("n"))
      return {format("m=37120,k={}", k), format("m=37120,k={},trans_a=true", k)};
    // Each of a, b and out in turn, and then all three.
    std::vector<std::string> products = {format("m=37120,k={},n=16", k),
                                         format("m=16,k={},n=37120", k),
                                         format("m=47872,k=32,n={}", 47744 * scale)};
    if (op.has_dimension("batch"))
      products.push_back(format("batch=34816,m={0},k={0},n={0}", scale == 1 ? 256 : 384));
    return products;
  }
  const std::int64_t table_rows = 2228224 * scale;
  if (op.has_dimension("bags")) {
    const std::string bags = format("vocab={},dim=1024,n=96,bags=8,index=i32", table_rows);
    if (op.find_attribute("mode") == nullptr) return {bags};
    return {bags + ",mode=sum", bags + ",mode=max"};
  }
  if (op.has_dimension("vocab")) return {format("vocab={},dim=1024,n=96,index=i32", table_rows)};
  if (op.find_input("indices") != nullptr)
    return {format("rows={},cols=1024,n=96,index=i32", table_rows)};
  if (op.find_attribute("reduction") != nullptr) return {rows + ",reduction=none"};
  if (op.has_dimension("rows")) return {rows};
  if (op.has_dimension("count"))
    return {format("n=256,count={},seed={}", 8912896 * scale, list.seed() % (1U << 31))};

  // Whole vectors, and a tail.
  const std::string elements = format("n={}", 2281701376 * scale + 3);
  if (op.find_attribute("incx") != nullptr)
    return {elements, format("n=34817,incx={},incy={}", 65536 * scale + 1, 65536 * scale + 3)};
  if (op.find_attribute("step") != nullptr) return {elements + ",start=-100,step=0.00000015"};
  if (op.find_attribute("end") != nullptr) return {elements + ",start=-100,end=300"};
  return {elements};
}

}  // namespace

void add_far_cases(const Op& op, CaseList& list) {
  if (op.has_derived_cases) return;
  // A device that cannot hold the larger cases still tests signed offsets.
  for (const std::int64_t scale : {1, 2}) {
    for (const std::string& settings : far_settings(op, list, scale))
      list.add(Size::full, periodic_pattern().name, settings);
  }
}

}  // namespace halfcheck
