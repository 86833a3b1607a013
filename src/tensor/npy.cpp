#include "tensor/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "support/errors.hpp"
#include "support/memory_limit.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t largest_header = 1 << 16;

struct Header {
  std::string descr;
  bool fortran_order = false;
  Shape shape;
};

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    std::set<std::string> missing = {"descr", "fortran_order", "shape"};
    sequence("{", "}", [&] {
      const std::string key = quoted();
      if (missing.erase(key) == 0) {
        throw InputError(fmt::format("the header's key '{:.40}' is unknown or repeated", key));
      }
      expect(":");
      read_value(key, header);
    });
    if (!missing.empty()) throw InputError("the header has no '" + *missing.begin() + "'");
    skip_spaces();
    if (!rest_.empty()) fail("its end");
    return header;
  }

 private:
  void read_value(const std::string& key, Header& header) {
    if (key == "descr") {
      if (accept("[")) throw InputError("structured arrays are not supported");
      header.descr = quoted();
    } else if (key == "fortran_order") {
      header.fortran_order = accept("True");
      if (!header.fortran_order) expect("False");
    } else {
      sequence("(", ")", [&] { header.shape.push_back(extent()); });
      if (header.shape.size() > largest_rank) {
        throw InputError(fmt::format("{} dimensions are past the limit of {}", header.shape.size(),
                                     largest_rank));
      }
    }
  }

  template <class ReadItem>
  void sequence(std::string_view opening, std::string_view closing, ReadItem read_item) {
    expect(opening);
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail("a closing quote");
    return std::string(std::exchange(rest_, rest_.substr(end + 1)).substr(0, end));
  }

  std::int64_t extent() {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (error != std::errc()) fail("a 64-bit extent");
    rest_ = {end, rest_.end()};
    accept("L");  // Python 2 wrote it.
    return number;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("\"{}\"", token));
  }

  [[noreturn]] void fail(const std::string& expected) const {
    throw InputError(fmt::format("bad header: expected {} at \"{}\"", expected,
                                 rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 20))));
  }

  std::string_view rest_;
};

DType dtype_of(const std::string& descr, std::optional<DType> untyped_as) {
  using enum DType;
  static const std::map<std::string, DType> typed = {
      {"f8", f64}, {"f4", f32}, {"f2", f16}, {"i8", i64}, {"i4", i32}, {"i2", i16},
      {"i1", i8},  {"u8", u64}, {"u4", u32}, {"u2", u16}, {"u1", u8},  {"b1", boolean}};
  const std::string code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (const auto found = typed.find(code); found != typed.end()) return found->second;
  if (code != "V1" && code != "V2" && code != "f1") {
    throw InputError(fmt::format("the dtype '{}' is not supported", descr.substr(0, 40)));
  }
  const std::size_t size = code == "V2" ? 2 : 1;
  if (untyped_as && size_of(*untyped_as) == size) return *untyped_as;
  const char* likely = code == "V2" ? "bf16" : code == "f1" ? "e5m2" : "e4m3";
  throw InputError(
      fmt::format("'{}' does not say which {}-byte format it holds; name it, as in "
                  "--dtype {}",
                  descr, size, likely));
}

Tensor byte_swapped(const Tensor& stored) {
  Tensor swapped(stored.type());
  const std::size_t spare = 64 - 8 * size_of(stored.dtype());
  for (std::int64_t i = 0; i < stored.size(); ++i) {
    swapped.set_bits(i, __builtin_bswap64(stored.bits(i)) >> spare);
  }
  return swapped;
}

// A few rows are filled together, so that each cache line that is read serves all of them.
Tensor from_column_major(const Tensor& stored) {
  constexpr std::int64_t together = 32;
  Tensor ordered(stored.type());
  const Shape& shape = stored.shape();
  const std::int64_t rows = shape.front();
  const std::int64_t width = stored.size() / rows;
  parallel_for((rows + together - 1) / together, [&](std::int64_t group) {
    const std::int64_t end = std::min(rows, (group + 1) * together);
    for (std::int64_t col = 0; col < width; ++col) {
      std::int64_t source = 0;
      for (std::int64_t axis = std::ssize(shape) - 1, rest = col; axis > 0; rest /= shape[axis--]) {
        source = source * shape[axis] + rest % shape[axis];
      }
      for (std::int64_t row = group * together; row < end; ++row) {
        ordered.set_bits(row * width + col, stored.bits(source * rows + row));
      }
    }
  });
  return ordered;
}

}  // namespace

bool is_npy(const MappedFile& file) { return file.text().starts_with(magic); }

Tensor read_npy(const MappedFile& file, std::optional<DType> untyped_as) {
  if (!is_npy(file)) file.fail("not a .npy file");
  const std::string_view version = file.text().substr(magic.size(), 2);
  if (version.size() == 2 && (version[0] < 1 || version[0] > 3 || version[1] != 0)) {
    file.fail("the .npy version is not 1.0, 2.0 or 3.0");
  }
  const std::size_t width = version.starts_with('\1') ? 2 : 4;
  const std::size_t start = magic.size() + 2 + width;
  const std::string_view text = file.header(start, width, largest_header);
  Header header;
  TensorType type;
  std::size_t needed = 0;
  try {
    header = HeaderParser(text).parse();
    type = {dtype_of(header.descr, untyped_as), header.shape};
    needed = type.byte_count();
  } catch (const InputError& error) {
    file.fail(error.what());
  }
  file.require_data(start + text.size(), needed);
  Tensor tensor = file.tensor(type, start + text.size());
  const bool is_swapped = header.descr.starts_with('>');
  const bool is_reordered = header.fortran_order && header.shape.size() > 1 && tensor.size() > 0;
  if (is_swapped || is_reordered) {
    if (const auto shortfall = memory_shortfall(2 * static_cast<double>(needed)))
      file.fail("reordering its bytes " + *shortfall);
  }
  if (is_swapped) tensor = byte_swapped(tensor);
  return is_reordered ? from_column_major(tensor) : tensor;
}

}  // namespace halfcheck
