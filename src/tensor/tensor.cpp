#include "tensor/tensor.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "support/errors.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// Mapped files need not be aligned.
template <class T>
T load(const std::byte* data, std::int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* data, std::int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

template <class T, class Convert>
void widen_all(const std::byte* data, std::span<double> values, Convert convert) {
  double* const into = values.data();
  const std::size_t count = values.size();
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) into[i] = convert(load<T>(data, i));
}

// f32 holds each f16 and bf16 value, so widening only moves its fields. Tests hold this to
// decode().
float widen_f16(std::uint16_t code) {
  const std::uint32_t magnitude = code & 0x7FFFU;
  const std::uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const auto normal = std::bit_cast<float>((magnitude << 13) + (rebias << 23));
  const float subnormal = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
  const auto bits = std::bit_cast<std::uint32_t>(magnitude < 0x400 ? subnormal : normal);
  return std::bit_cast<float>(bits | (code & 0x8000U) << 16);
}

float widen_bf16(std::uint16_t code) { return std::bit_cast<float>(std::uint32_t{code} << 16); }

HALFCHECK_VECTORISED
void widen(DType dtype, const std::byte* data, std::span<double> values) {
  if (dtype == DType::f16) {
    widen_all<std::uint16_t>(data, values, [](std::uint16_t code) { return widen_f16(code); });
  } else if (dtype == DType::bf16) {
    widen_all<std::uint16_t>(data, values, [](std::uint16_t code) { return widen_bf16(code); });
  } else if (dtype == DType::f32) {
    widen_all<float>(data, values, std::identity());
  } else if (dtype == DType::f64) {
    widen_all<double>(data, values, std::identity());
  } else if (dtype == DType::i8) {
    widen_all<std::int8_t>(data, values, [](std::int32_t byte) { return byte; });
  } else {
    widen_all<std::uint8_t>(data, values, [](std::int32_t byte) { return byte; });
  }
}

// As encode(), which tests hold it to, with no branch. Adding a power of two whose ulp is the
// format's rounds to nearest, and leaves the significand in the sum's low bits.
template <class Code>
void narrow_all(std::span<const double> values, const FloatFormat& format, std::byte* data) {
  const int fraction_bits = format.fraction_bits;
  const double least = format.min_normal();
  const double too_large = 2 * format.max();
  const std::int64_t overflow = format.max_code() + (format.has_nan() ? 1 : 0);
  const std::int64_t sign_bit = format.sign_bit();
  const std::int64_t least_signed = format.specials == Specials::nan_at_negative_zero ? 1 : 0;
  const std::int64_t nan = sign_bit - 1 + least_signed;
  const auto bits_of = [](double x) { return std::bit_cast<std::int64_t>(x); };
  const double* const from = values.data();
  const std::size_t count = values.size();
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    const double size = std::abs(from[i]) < too_large ? std::abs(from[i]) : too_large;
    const std::int64_t binade = bits_of(size > least ? size : least) & 0x7FFLL << 52;
    const std::int64_t shift = binade + (std::int64_t{52 - fraction_bits} << 52);
    const std::int64_t significand = bits_of(size + std::bit_cast<double>(shift)) - shift;
    const auto binades_up = static_cast<std::uint64_t>(binade - bits_of(least));
    const std::int64_t unbounded =
        static_cast<std::int64_t>(binades_up >> (52 - fraction_bits)) + significand;
    const std::int64_t code = unbounded < overflow ? unbounded : overflow;
    const std::int64_t sign = bits_of(from[i]) < 0 ? sign_bit : 0;
    const std::int64_t number = code | (code >= least_signed ? sign : 0);
    store<Code>(data, i, std::isnan(from[i]) ? nan : number);
  }
}

HALFCHECK_VECTORISED
void narrow(std::span<const double> values, const FloatFormat& format, std::byte* data) {
  if (format.bits() <= 8) return narrow_all<std::uint8_t>(values, format, data);
  if (format.bits() <= 16) return narrow_all<std::uint16_t>(values, format, data);
  narrow_all<std::uint32_t>(values, format, data);
}

// Every code of a float format of up to 8 bits, or of e8m0. A byte with stray high bits reads as
// NaN.
const std::vector<float>& decoding_table(DType dtype) {
  constexpr auto count = static_cast<std::size_t>(DType::e8m0) + 1;
  static std::array<std::vector<float>, count> tables;
  static std::array<std::once_flag, count> built;
  const auto slot = static_cast<std::size_t>(dtype);
  std::call_once(built[slot], [&] {
    tables[slot].assign(256, NAN);
    for (std::uint32_t code = 0; code < 1U << width_of(dtype); ++code) {
      tables[slot][code] = static_cast<float>(decode(code, dtype));
    }
  });
  return tables[slot];
}

std::uint64_t poison_bits(DType dtype) {
  switch (dtype) {
    case DType::f64: return 0xFFFD'EAD5'DEAD'5DEA;
    case DType::f32: return 0xFFDE'AD5D;
    case DType::f16:
    case DType::bf16: return 0xFFD5;
    case DType::e4m3fnuz:
    case DType::e5m2fnuz: return 0x80;
    case DType::e8m0: return 0xFF;
    default: return is_float(dtype) ? 0xFF : 0xA5A5'A5A5'A5A5'A5A5 >> (64 - 8 * size_of(dtype));
  }
}

}  // namespace

std::int64_t TensorType::element_count() const {
  std::int64_t count = 1;
  double nonzero_extents = 1;  // An empty tensor's other extents still drive loops.
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw InputError("the shape " + to_text(shape) + " has a negative extent");
    nonzero_extents *= static_cast<double>(std::max<std::int64_t>(extent, 1));
    if (nonzero_extents > 0x1p48) {
      throw InputError("the shape " + to_text(shape) + " is past the limit of 2^48 elements");
    }
    count *= extent;
  }
  return count;
}

std::string to_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_text(const TensorType& type) { return name_of(type.dtype) + to_text(type.shape); }

Shape coordinates(std::int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = index % shape[axis];
  }
  return position;
}

Tensor::Tensor(TensorType type) : type_(std::move(type)), size_(type_.element_count()) {
  // calloc leaves large blocks untouched until they are used.
  storage_.reset(static_cast<std::byte*>(std::calloc(type_.byte_count() + 1, 1)), std::free);
  if (!storage_) throw CannotRun("out of memory for a tensor " + to_text(type_));
}

Tensor::Tensor(TensorType type, std::shared_ptr<std::byte> storage)
    : type_(std::move(type)), size_(type_.element_count()), storage_(std::move(storage)) {}

Tensor::Tensor(TensorType type, std::span<const double> values) : Tensor(std::move(type)) {
  if (std::ssize(values) != size_) throw std::invalid_argument("values do not fill the tensor");
  write(0, values);
}

Tensor Tensor::poisoned(TensorType type) {
  Tensor tensor(std::move(type));
  if (tensor.size() == 0) return tensor;
  tensor.set_bits(0, poison_bits(tensor.dtype()));
  const std::span<std::byte> all = tensor.bytes();
  for (std::size_t done = size_of(tensor.dtype()); done < all.size(); done *= 2) {
    std::memcpy(all.data() + done, all.data(), std::min(done, all.size() - done));
  }
  return tensor;
}

bool Tensor::is_poison(std::int64_t index) const { return bits(index) == poison_bits(dtype()); }

std::uint64_t Tensor::bits(std::int64_t index) const {
  switch (size_of(dtype())) {
    case 1: return load<std::uint8_t>(storage_.get(), index);
    case 2: return load<std::uint16_t>(storage_.get(), index);
    case 4: return load<std::uint32_t>(storage_.get(), index);
    default: return load<std::uint64_t>(storage_.get(), index);
  }
}

void Tensor::set_bits(std::int64_t index, std::uint64_t bits) {
  switch (size_of(dtype())) {
    case 1: return store<std::uint8_t>(storage_.get(), index, bits);
    case 2: return store<std::uint16_t>(storage_.get(), index, bits);
    case 4: return store<std::uint32_t>(storage_.get(), index, bits);
    default: return store<std::uint64_t>(storage_.get(), index, bits);
  }
}

std::int64_t Tensor::integer(std::int64_t index) const {
  const std::uint64_t code = bits(index);
  // Stray high bits, such as poison has, put a 4-bit integer out of its range.
  if (dtype() == DType::i4) return static_cast<std::int64_t>(code < 16 ? (code ^ 8) - 8 : code);
  const std::size_t spare = is_signed_integer(dtype()) ? 64 - 8 * size_of(dtype()) : 0;
  return static_cast<std::int64_t>(code << spare) >> spare;
}

double Tensor::at(std::int64_t index) const {
  if (dtype() == DType::f16) return widen_f16(load<std::uint16_t>(storage_.get(), index));
  if (dtype() == DType::bf16) return widen_bf16(load<std::uint16_t>(storage_.get(), index));
  double value = 0;
  read(index, {&value, 1});
  return value;
}

void Tensor::set(std::int64_t index, double value) { write(index, {&value, 1}); }

void Tensor::read(std::int64_t first, std::span<double> values) const {
  const std::byte* data = storage_.get() + first * size_of(dtype());
  if (dtype() <= DType::bf16 || dtype() == DType::i8 || dtype() >= DType::u8) {
    widen(dtype(), data, values);
  } else if (dtype() == DType::u64) {
    widen_all<std::uint64_t>(data, values, [](std::uint64_t x) { return static_cast<double>(x); });
  } else if (is_integer(dtype())) {
    for (double& value : values) value = static_cast<double>(integer(first++));
  } else {
    widen_all<std::uint8_t>(
        data, values, [table = decoding_table(dtype()).data()](auto code) { return table[code]; });
  }
}

void Tensor::write(std::int64_t first, std::span<const double> values) {
  if (const FloatFormat* format = info(dtype()).format) {
    narrow(values, *format, storage_.get() + first * size_of(dtype()));
  } else {
    for (const double value : values) set_bits(first++, encode(value, dtype()));
  }
}

void Tensor::prefetch(std::int64_t first, std::int64_t count) const {
  const std::byte* data = storage_.get() + first * size_of(dtype());
  const std::size_t length = std::min<std::size_t>(count * size_of(dtype()), 1024);
  for (std::size_t offset = 0; offset < length; offset += 64) __builtin_prefetch(data + offset);
}

std::vector<double> Tensor::values() const {
  std::vector<double> all(size_);
  read(0, all);
  return all;
}

}  // namespace halfcheck
