#include "ops/far_cases.hpp"

#include "ops/periodic.hpp"

namespace halfcheck {
namespace {

// Each tensor has about 2^31 * 17 / 16 elements. So a whole band of blocks lies past 2^31, and so
// does part of the work of each block of a grid-stride loop. Where a kernel may put an extent on a
// grid's y or z, it stays under 65,536.
std::vector<std::string> far_settings(const Op& op, const CaseList& list) {
  const std::string rows = "rows=557056,cols=4096";
  if (op.has_dimension("kv_len"))
    return {"batch=13928,heads=4,kv_heads=4,q_len=640,kv_len=640,dim=64"};
  if (op.has_dimension("len")) return {"batch=8704,heads=4,len=512,dim=128"};
  if (op.has_dimension("k")) {
    if (!op.has_dimension("n")) return {"m=37120,k=61440", "m=37120,k=61440,trans_a=true"};
    // Each of a, b and out in turn, and then all three.
    std::vector<std::string> products = {"m=37120,k=61440,n=16", "m=16,k=61440,n=37120",
                                         "m=47872,k=32,n=47744"};
    if (op.has_dimension("batch")) products.emplace_back("batch=34816,m=256,k=256,n=256");
    return products;
  }
  if (op.has_dimension("bags")) {
    const std::string bags = "vocab=2228224,dim=1024,n=96,bags=8,index=i32";
    if (op.find_attribute("mode") == nullptr) return {bags};
    return {bags + ",mode=sum", bags + ",mode=max"};
  }
  if (op.has_dimension("vocab")) return {"vocab=2228224,dim=1024,n=96,index=i32"};
  if (op.find_input("indices") != nullptr) return {"rows=2228224,cols=1024,n=96,index=i32"};
  if (op.find_attribute("reduction") != nullptr) return {rows + ",reduction=none"};
  if (op.has_dimension("rows")) return {rows};
  if (op.has_dimension("count"))
    return {fmt::format("n=256,count=8912896,seed={}", list.seed() % (1U << 31))};

  // Whole vectors, and a tail.
  const std::string elements = "n=2281701379";
  if (op.find_attribute("incx") != nullptr) return {elements, "n=34817,incx=65537,incy=65539"};
  if (op.find_attribute("step") != nullptr) return {elements + ",start=-100,step=0.00000015"};
  if (op.find_attribute("end") != nullptr) return {elements + ",start=-100,end=300"};
  return {elements};
}

}  // namespace

void add_far_cases(const Op& op, CaseList& list) {
  if (!op.declared_in.empty()) return;
  for (const std::string& settings : far_settings(op, list))
    list.add(Size::full, periodic_pattern().name, settings);
}

}  // namespace halfcheck
