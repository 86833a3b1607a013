#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "subjects/launcher/launcher_memory.hpp"
#include "subjects/launcher/launchers.hpp"
#include "subjects/launcher/protocol.hpp"

namespace halfcheck {

// One case's calls on the emulator. The launcher runs in a helper process, and all that it asks of
// CUDA is done here, on the case's own session.
class EmulatedCalls : public LauncherSession {
 public:
  EmulatedCalls(Launchers& launchers, Device& emulator, InspectedSession& session,
                LauncherMemory memory)
      : launchers_(launchers), emulator_(emulator), session_(session), memory_(std::move(memory)) {}
  EmulatedCalls(const EmulatedCalls&) = delete;
  EmulatedCalls& operator=(const EmulatedCalls&) = delete;
  ~EmulatedCalls() override;

  // Every call of a case must be to one library.
  void call(const LauncherLibrary& library, const Launch& call) override;
  bool has_launched() const { return launches_ > 0; }

 private:
  using Order = helper_protocol::Order;
  using Strings = std::vector<std::string>;

  void start_helper();
  helper_protocol::Request exchange(const Order& order);
  std::string with_log(const std::string& message);

  Order serve(helper_protocol::Done, const Strings& strings);
  Order serve(helper_protocol::Failed request, const Strings& strings);
  Order serve(helper_protocol::Allocate request, const Strings& strings);
  Order serve(helper_protocol::Release request, const Strings& strings);
  Order serve(helper_protocol::Find request, const Strings& strings);
  Order serve(helper_protocol::Load request, const Strings& strings);
  Order serve(helper_protocol::Variable request, const Strings& strings);
  Order serve(helper_protocol::Read request, const Strings& strings);
  Order serve(helper_protocol::Write request, const Strings& strings);
  Order serve(const helper_protocol::Run& request, const Strings& strings);

  Launchers& launchers_;
  Device& emulator_;
  InspectedSession& session_;
  LauncherMemory memory_;
  const LauncherLibrary* library_ = nullptr;
  std::unique_ptr<Process> helper_;
  std::chrono::steady_clock::duration time_left_ = launchers_.time_limit();
  std::vector<const Module*> modules_;  // The helper numbers them from 1.
  std::int64_t launches_ = 0;
};

// A fault names the kernel as `name`, rather than by its symbol.
void launch_as(const std::string& name, Session& session, const Module& module,
               const Launch& launch);

}  // namespace halfcheck
