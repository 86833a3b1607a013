#pragma once

#include <cuda.h>

#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "device/architectures.hpp"
#include "ptx/outline.hpp"
#include "runtime/machine.hpp"
#include "support/errors.hpp"

// The stand-in for libcuda.so.1. cuda.h checks each prototype, and gives each function its
// versioned symbol. All work is done at once, unless its stream is being captured.
namespace halfcheck::driver {

constexpr int default_shared_bytes = 48 << 10;  // For a block, unless its kernel opts in to more.

// The library that links these objects defines it. Throws CannotRun.
std::unique_ptr<Machine> make_machine();

// Ends a call with this code, for a mistake that the program is told of and may expect.
struct Refused {
  CUresult code;
};

// A module that cannot be loaded.
struct NoCode : CannotRun {
  NoCode(CUresult its_code, const std::string& why) : CannotRun(why), code(its_code) {}

  CUresult code;
};

inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Refused{otherwise};
}

template <class T>
void give(T* to, std::type_identity_t<T> value) {
  require(to != nullptr);
  *to = value;
}

template <class T>
void give_if_asked(T* to, std::type_identity_t<T> value) {
  if (to != nullptr) *to = value;
}

// The name of the program or library, or nothing for memory that is neither's.
std::string file_holding(const void* address);

[[noreturn]] void unsupported(std::string_view what);

// The live objects of one kind. A handle is its object's address.
template <class Object>
class Handles {
 public:
  template <class Handle>
  Object& add(Handle* handle, Object object) {
    auto owned = std::make_unique<Object>(std::move(object));
    give(handle, reinterpret_cast<Handle>(owned.get()));
    return *(objects_[*handle] = std::move(owned));
  }
  Object& at(const void* handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), CUDA_ERROR_INVALID_HANDLE);
    return *found->second;
  }
  void remove(const void* handle) {
    require(objects_.erase(handle) != 0, CUDA_ERROR_INVALID_HANDLE);
  }

 private:
  std::map<const void*, std::unique_ptr<Object>> objects_;
};

// Its memory is released with the last owner, which may be a graph.
using Ownership = std::shared_ptr<const MemoryRange>;

struct Node {
  CUgraphNodeType type;
  std::function<void()> run;
};

// A node comes after all that it depends on.
struct Graph {
  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<Ownership> memory;  // What was allocated during its capture.
};

struct Capture {
  Graph* graph;
  std::uint64_t id;
  CUstream origin;
  bool has_ended = false;
  bool is_invalid = false;
};

struct Stream {
  unsigned flags = 0;
  int priority = 0;
  std::shared_ptr<Capture> joined;

  Capture* capture() const { return joined && !joined->has_ended ? joined.get() : nullptr; }
};

struct Event {
  unsigned flags = 0;
  std::optional<double> milliseconds;
  std::shared_ptr<Capture> captured_in;
};

struct Code {
  std::unique_ptr<ptx::Index> index;
  Machine::ModuleId id;
  std::map<std::string, CUfunction> kernels;
};

struct Kernel {
  Machine::ModuleId module;
  CUmodule code;
  std::string entry;
  int target;
  std::vector<ptx::Parameter> parameters;
  ptx::Resources resources;
  std::map<CUfunction_attribute, int> settings;
};

struct State {
  std::recursive_mutex mutex;
  Machine* machine = nullptr;
  bool is_initialised = false;
  bool has_primary_context = false;
  std::map<DeviceAddress, Ownership> allocations;
  std::size_t allocated_bytes = 0;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;  // Executable ones too.
  Handles<Code> modules;
  Handles<Kernel> kernels;
  std::vector<std::shared_ptr<Capture>> captures;  // Those in progress.
};

// It is never destroyed, since programs call CUDA from their own static destructors.
State& state();
Machine& machine();
const Architecture& architecture();
// All contexts share one device's memory, so there is one handle for them all.
inline CUcontext the_context() { return reinterpret_cast<CUcontext>(&state()); }
// Of this thread. The last is current, unless it is null.
std::vector<CUcontext>& context_stack();
// The error that a kernel's fault gives.
CUresult code_of(Cause cause);

enum class Needs : std::uint8_t { nothing, init, context };

CUresult run_call(const char* name, Needs needs, void (*body)(const void*), const void* data);

// Runs the body of an API call under the lock, and turns what it throws into the result.
template <class Body>
CUresult call(const char* name, Needs needs, const Body& body) {
  return run_call(
      name, needs, [](const void* data) { (*static_cast<const Body*>(data))(); }, &body);
}

template <class Body>
CUresult call(const char* name, const Body& body) {
  return call(name, Needs::context, body);
}

Stream& stream_of(CUstream handle);
// Runs it now, or adds it to the graph that the stream is captured in.
void enqueue(CUstream stream, Node node);

int attribute_of(const Kernel& kernel, CUfunction_attribute which);
Ownership allocate(std::size_t bytes, MemoryKind kind);

// Each of these checks and copies its parameters at once.
Node kernel_node(const CUDA_KERNEL_NODE_PARAMS& wanted, bool is_cooperative = false);
Node copy_node(const CUDA_MEMCPY3D& box);
Node fill_node(const CUDA_MEMSET_NODE_PARAMS& fill);
Node host_node(std::function<void()> function);

}  // namespace halfcheck::driver
