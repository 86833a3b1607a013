#include "bounds/product/dot_product.hpp"

#include "support/aligned.hpp"

namespace halfcheck {

void Strided::read(std::int64_t position, std::span<double> values) const {
  if (stride == 1) return tensor.read(first + position, values);
  for (double& value : values) value = tensor.at(first + stride * position++);
}

Sum dot_product(const Strided& x, const Strided& y, std::int64_t length) {
  constexpr std::int64_t chunk = 2048;
  const FloatFormat& format = format_of(x.tensor.dtype());
  AlignedArray<double, chunk> xs;
  AlignedArray<double, chunk> ys;
  Sum sum;
  for (std::int64_t position = 0; position < length; position += chunk) {
    const auto count = static_cast<std::size_t>(std::min(chunk, length - position));
    x.read(position, {xs.data(), count});
    y.read(position, {ys.data(), count});
    sum.add_products({xs.data(), count}, {ys.data(), count}, format);
  }
  return sum;
}

Addends dot_addends(const Strided& x, const Strided& y, std::int64_t length) {
  const FloatFormat& format = format_of(x.tensor.dtype());
  std::vector<double> xs(length);
  std::vector<double> ys(length);
  x.read(0, xs);
  y.read(0, ys);
  Addends addends;
  addends.values.reserve(length);
  for (std::int64_t i = 0; i < length; ++i) addends.add_product(xs[i], ys[i], format);
  return addends;
}

}  // namespace halfcheck
