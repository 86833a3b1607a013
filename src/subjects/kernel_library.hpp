#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "ops/case.hpp"
#include "subjects/kernel_code.hpp"
#include "subjects/manifest.hpp"

namespace halfcheck {

// The kernels of one manifest file, on one device. Safe to share between threads.
class KernelLibrary {
 public:
  // Gives code that holds the entries, if the source has them.
  using MakeImage = std::function<KernelImage(const std::set<std::string>& entries)>;

  KernelLibrary(std::vector<Manifest> manifests, MakeImage make_image, Device& device, int arch);

  // Compiles and checks every entry that can be foreseen. Without it, each is loaded on first use.
  void prepare();

  // As in Subject.
  std::vector<DType> dtypes(const Op& op) const;
  Case fit(const Case& wanted) const;
  Tensor run(const Problem& problem, std::uint64_t schedule_seed);

 private:
  struct Loaded {
    KernelCode code;
    std::shared_ptr<const Module> module;
  };

  const Manifest* find_manifest(const Op& op) const;
  const Manifest& manifest_for(const Op& op) const;
  const Loaded& load(const std::set<std::string>& entries);

  std::vector<Manifest> manifests_;
  MakeImage make_image_;
  Device* device_;
  int arch_;
  std::mutex loading_;
  std::list<Loaded> loaded_;
};

}  // namespace halfcheck
