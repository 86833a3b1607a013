#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/dtype.hpp"

namespace halfcheck {

using Shape = std::vector<std::int64_t>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  // Throws InputError for a negative extent or more than 2^48 elements.
  std::int64_t element_count() const;
  std::size_t byte_count() const { return element_count() * size_of(dtype); }

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

// "[8, 33]" and "bf16[8, 33]".
std::string to_text(const Shape& shape);
std::string to_text(const TensorType& type);

// The coordinates of a row-major element.
Shape coordinates(std::int64_t index, const Shape& shape);

// Dense, row-major and little-endian, with a byte for each element of under 8 bits. Copies share
// their elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(TensorType type);  // All bits zero.
  Tensor(TensorType type, std::shared_ptr<std::byte> storage);
  Tensor(TensorType type, std::span<const double> values);

  // What an output holds before a kernel runs: a NaN that no arithmetic produces, where the dtype
  // has room for one.
  static Tensor poisoned(TensorType type);
  bool is_poison(std::int64_t index) const;

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::int64_t size() const { return size_; }
  std::span<std::byte> bytes() { return {storage_.get(), size_ * size_of(dtype())}; }
  std::span<const std::byte> bytes() const { return {storage_.get(), size_ * size_of(dtype())}; }

  std::uint64_t bits(std::int64_t index) const;
  void set_bits(std::int64_t index, std::uint64_t bits);
  std::int64_t integer(std::int64_t index) const;

  // Reading is exact. Writing rounds as encode() does.
  double at(std::int64_t index) const;
  void set(std::int64_t index, double value);
  void read(std::int64_t first, std::span<double> values) const;
  void write(std::int64_t first, std::span<const double> values);
  std::vector<double> values() const;
  // Starts to fetch elements that will soon be read.
  void prefetch(std::int64_t first, std::int64_t count) const;

 private:
  TensorType type_;
  std::int64_t size_ = 0;
  std::shared_ptr<std::byte> storage_;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace halfcheck
