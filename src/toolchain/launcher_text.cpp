#include "toolchain/launcher_text.hpp"

#include <fmt/format.h>

#include "toolchain/cuda_text.hpp"

namespace halfcheck {
namespace {

// Outcome mirrors CallOutcome. The linker sends each launch through a __wrap_ function, since on a
// GPU nothing else tells of a failed one whose error the launcher has cleared.
constexpr std::string_view prelude = R"(
#include <cxxabi.h>
#include <cstdio>
#include <exception>
#include <type_traits>
#include <typeinfo>
#include <utility>
namespace halfcheck_launcher {
struct Outcome { int launch_error; char refusal[1020]; };
static Outcome outcome;

template <class... Values> void refuse(const char* format, Values... values) {
  std::snprintf(outcome.refusal, sizeof outcome.refusal, format, values...);
}
inline const char* name_of(const std::type_info& type) {
  const char* name = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  return name != nullptr ? name : type.name();
}
template <class V> void judge(const V&, std::false_type) {}
template <class V> void judge(const V& code, std::true_type) {
  if (code != V()) refuse("returned %s %lld", name_of(typeid(V)), static_cast<long long>(code));
}
inline void judge(bool succeeded, std::true_type) {
  if (!succeeded) refuse("returned %s", "false");
}
inline void judge(cudaError_t code, std::true_type) {
  if (code != cudaSuccess) refuse("returned %s", cudaGetErrorName(code));
}
// A void value meets the built-in comma instead.
struct Status {
  template <class V> void operator,(const V& value) {
    judge(value, std::integral_constant<bool, std::is_integral<V>::value || std::is_enum<V>::value>());
  }
};

template <class... Parameters, std::size_t... places>
void unpack(void (*code)(Parameters...), void** arguments, std::index_sequence<places...>) {
  code(*static_cast<Parameters*>(arguments[places])...);
}
template <class... Parameters> const Outcome* run(void (*code)(Parameters...), void** arguments) {
  outcome = Outcome();
  try {
    unpack(code, arguments, std::index_sequence_for<Parameters...>());
  } catch (const std::exception& error) {
    refuse("threw %s: %s", name_of(typeid(error)), error.what());
  } catch (const char* text) {
    refuse("threw \"%s\"", text);
  } catch (...) {
    refuse("threw %s", name_of(*abi::__cxa_current_exception_type()));
  }
  return &outcome;
}

inline cudaError_t noted(cudaError_t code, dim3 grid, dim3 block) {
  const bool is_empty = !grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z;
  if (outcome.launch_error == 0 && !is_empty) outcome.launch_error = code;
  return code;
}
#define HALFCHECK_WRAP(name) \
  extern "C" cudaError_t __real_##name(void*, dim3, dim3, void**, size_t, cudaStream_t); \
  extern "C" cudaError_t __wrap_##name(void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s) { \
    return noted(__real_##name(f, g, b, a, m, s), g, b); \
  }
#define HALFCHECK_WRAP_EX(name) \
  extern "C" cudaError_t __real_##name(const cudaLaunchConfig_t*, void*, void**); \
  extern "C" cudaError_t __wrap_##name(const cudaLaunchConfig_t* c, void* f, void** a) { \
    return noted(__real_##name(c, f, a), c->gridDim, c->blockDim); \
  }
HALFCHECK_WRAP(__cudaLaunchKernel) HALFCHECK_WRAP(__cudaLaunchKernel_ptsz)
HALFCHECK_WRAP(cudaLaunchKernel) HALFCHECK_WRAP(cudaLaunchKernel_ptsz)
HALFCHECK_WRAP(cudaLaunchCooperativeKernel) HALFCHECK_WRAP(cudaLaunchCooperativeKernel_ptsz)
HALFCHECK_WRAP_EX(cudaLaunchKernelExC) HALFCHECK_WRAP_EX(cudaLaunchKernelExC_ptsz)
}
)";

// A statement expression has the value of its last statement, or is void.
constexpr std::string_view function = R"(
void {0}_code{1} {{ {{ const cudaStream_t stream = nullptr; (void)stream;
halfcheck_launcher::Status(), ({{
#line 1 "call in the manifest"
{2}
{3}}}); }} }}
extern "C" __attribute__((visibility("default"))) const void* {0}(void** halfcheck_arguments) {{
  return halfcheck_launcher::run({0}_code, halfcheck_arguments);
}}
)";

}  // namespace

std::string_view launcher_prelude() { return prelude; }

std::string launcher_functions(const std::set<std::string>& entries) {
  std::string text;
  for (const std::string& entry : entries) {
    const std::size_t line_end = entry.find('\n');
    const std::string code = entry.substr(line_end + 1);
    // A second semicolon would make an empty statement the last one.
    const bool is_closed = cuda_text::own_tokens(code).back() == ";";
    text += fmt::format(function, launcher_symbol(entry), entry.substr(0, line_end), code,
                        is_closed ? "" : ";");
  }
  return text;
}

std::string launcher_symbol(std::string_view entry) {
  return fmt::format("{}call_{:x}", generated_prefix, std::hash<std::string_view>()(entry));
}

std::vector<std::string> launcher_link_flags() {
  std::vector<std::string> flags = {
      "-shared", "-no-compress",
      "-Xcompiler=-fPIC,-fvisibility=hidden,-ffunction-sections,-fdata-sections",
      "-Xcompiler=-fexceptions,-frtti", "-Xlinker=--gc-sections,--no-undefined,--enable-new-dtags",
      // NVIDIA's wheels have no libcudart.so, which `-cudart shared` looks for.
      "-cudart=none", std::string("-l:") + HALFCHECK_CUDART};
  for (const char* name : {"__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel",
                           "cudaLaunchKernelExC"})
    flags.push_back(fmt::format("-Xlinker=--wrap={0},--wrap={0}_ptsz", name));
  return flags;
}

}  // namespace halfcheck
