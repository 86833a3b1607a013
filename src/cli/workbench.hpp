#pragma once

#include <map>
#include <memory>

#include "cli/commands.hpp"
#include "device/device.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// A run's device and subjects, each opened when it is first needed.
class Workbench {
 public:
  explicit Workbench(DeviceOptions options, KnownOps known_ops = {});

  Device& device();
  Subject& subject(const SubjectChoice& choice);

  Backend backend() const;
  void record_digests(Report& report) const;
  void record_coverage(Report& report) const;
  // The flags that select this device again.
  std::vector<std::string> device_flags() const;

 private:
  std::unique_ptr<Subject> open(const SubjectChoice& choice);
  bool uses_device() const;

  DeviceOptions options_;
  KnownOps known_ops_;
  std::unique_ptr<Device> device_;
  std::map<SubjectChoice, std::unique_ptr<Subject>> subjects_;
};

}  // namespace halfcheck
