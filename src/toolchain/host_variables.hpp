#pragma once

#include <set>
#include <string>
#include <string_view>

#include "toolchain/compiler.hpp"

// The __constant__ and __device__ variables that a program's host code fills. That code never runs
// here, so a manifest's `variables` stands in for it.
namespace halfcheck {

// Goes before the source. No kernel can write constant memory, so it becomes global memory.
inline constexpr std::string_view variable_setters = R"(
#include <type_traits>
#undef __constant__
#define __constant__ __device__
template <class V> struct halfcheck_bytes { unsigned char bytes[sizeof(V)]; };
template <class V> using halfcheck_value = std::conditional_t<std::is_scalar<V>::value, V, halfcheck_bytes<V>>;
template <class V, V* variable> __global__ void halfcheck_set(halfcheck_value<V> value) {
  memcpy((void*)variable, &value, sizeof(V));
}
template <class V, V* variable>
__global__ void halfcheck_copy(const std::remove_all_extents_t<V>* from, unsigned long long elements) {
  if (elements * sizeof(*from) > sizeof(V)) __trap();
  memcpy((void*)variable, from, elements * sizeof(*from));
}
)";

// The kernel that sets a variable from a value, or from a pointer and a count of elements.
std::string variable_setter(const std::string& name, bool copies);
bool is_variable_setter(std::string_view entry);

// Throws InputError if the entries use a variable that the host is meant to fill and that
// `source.variables` lacks.
void require_variables_set(const Compiler& compiler, Source source, std::string_view ptx,
                           const std::set<std::string>& entries, int arch);

}  // namespace halfcheck
