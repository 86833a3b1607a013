#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace halfcheck::ptx {

enum class Space : std::uint8_t { generic, global, constant, param, shared, local, reg };

// clang-format off
enum class Type : std::uint8_t {
  pred, b8, b16, b32, b64, u8, u16, u32, u64, s8, s16, s32, s64, u16x2, s16x2,
  f16, f16x2, bf16, bf16x2, tf32, f32, f32x2, f64, e4m3x2, e5m2x2, e2m3x2, e3m2x2, e2m1x2,
};
// clang-format on

enum class Family : std::uint8_t { predicate, bits, unsigned_integer, signed_integer, floating };

struct TypeFacts {
  std::string_view name;
  std::uint8_t bytes;
  Family family;
};

// In the order of Type.
inline constexpr auto type_facts = std::to_array<TypeFacts>({
    {"pred", 0, Family::predicate},
    {"b8", 1, Family::bits},
    {"b16", 2, Family::bits},
    {"b32", 4, Family::bits},
    {"b64", 8, Family::bits},
    {"u8", 1, Family::unsigned_integer},
    {"u16", 2, Family::unsigned_integer},
    {"u32", 4, Family::unsigned_integer},
    {"u64", 8, Family::unsigned_integer},
    {"s8", 1, Family::signed_integer},
    {"s16", 2, Family::signed_integer},
    {"s32", 4, Family::signed_integer},
    {"s64", 8, Family::signed_integer},
    {"u16x2", 4, Family::unsigned_integer},
    {"s16x2", 4, Family::signed_integer},
    {"f16", 2, Family::floating},
    {"f16x2", 4, Family::floating},
    {"bf16", 2, Family::floating},
    {"bf16x2", 4, Family::floating},
    {"tf32", 4, Family::floating},
    {"f32", 4, Family::floating},
    {"f32x2", 8, Family::floating},
    {"f64", 8, Family::floating},
    {"e4m3x2", 2, Family::floating},
    {"e5m2x2", 2, Family::floating},
    {"e2m3x2", 2, Family::floating},
    {"e3m2x2", 2, Family::floating},
    {"e2m1x2", 1, Family::floating},
});

constexpr const TypeFacts& facts(Type type) { return type_facts[static_cast<std::size_t>(type)]; }
constexpr unsigned size_of(Type type) { return facts(type).bytes; }
constexpr bool is_float(Type type) { return facts(type).family == Family::floating; }
constexpr bool is_signed(Type type) { return facts(type).family == Family::signed_integer; }

constexpr std::optional<Type> type_named(std::string_view name) {
  for (std::size_t i = 0; i < type_facts.size(); ++i) {
    if (type_facts[i].name == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

constexpr std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::global;
  if (name == "const") return Space::constant;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::param;
  if (name == "shared" || name == "shared::cta") return Space::shared;
  if (name == "local") return Space::local;
  if (name == "reg") return Space::reg;
  return std::nullopt;
}

}  // namespace halfcheck::ptx
