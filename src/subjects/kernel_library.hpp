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
#include "subjects/guarded_buffers.hpp"
#include "subjects/kernel_code.hpp"
#include "subjects/scope.hpp"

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

  // For a manifest from read_manifest_for(): its outputs. Throws as run() does.
  Tensors run(const Tensors& given, std::uint64_t schedule_seed);

 private:
  struct Loaded {
    KernelCode code;
    std::shared_ptr<const Module> module;
  };

  const Manifest* find_manifest(const Op& op) const;
  const Manifest& manifest_for(const Op& op) const;
  // Lays out the tensors, once the code is ready, and runs the manifest's launches on them.
  Tensors launch(const Scope& scope, const Tensors& inputs, std::uint64_t schedule_seed,
                 const std::function<GuardedBuffers(Session&)>& lay_out);
  const Loaded& load(const std::set<std::string>& entries);

  std::vector<Manifest> manifests_;
  MakeImage make_image_;
  Device* device_;
  int arch_;
  std::mutex loading_;
  std::list<Loaded> loaded_;
};

// The library of a user's source. Throws InputError if `file`'s manifests name none that exists.
std::unique_ptr<KernelLibrary> open_kernels(const std::filesystem::path& file,
                                            std::vector<Manifest> manifests, Device& device);

}  // namespace halfcheck
