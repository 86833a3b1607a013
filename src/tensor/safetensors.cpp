#include "tensor/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/json_input.hpp"
#include "support/memory_limit.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::size_t largest_header = 2 << 20;
constexpr const char* metadata_key = "__metadata__";

const std::map<std::string, DType> opaque_dtypes = {{"C64", DType::u64}};

std::string dtype_key(const std::string& tensor_name) { return tensor_name + ".dtype"; }

// Ends the label of a U8 tensor that has two codes in each byte.
constexpr std::string_view pairs_suffix = "x2";

std::int64_t stored_bits(const TensorType& type) {
  return type.element_count() * width_of(type.dtype);
}

// Where a tensor lies, counted from the start of the data.
struct Entry {
  std::string name;
  TensorType type;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::string dtype_name;
};

DType read_dtype(const JsonInput& json) {
  const std::string dtype = json.at("dtype").text();
  if (opaque_dtypes.contains(dtype)) return opaque_dtypes.at(dtype);
  const auto row = std::ranges::find(all_dtypes(), dtype, &DTypeInfo::safetensors_name);
  if (row == all_dtypes().end() || dtype.empty())
    json.fail(fmt::format("the dtype '{:.40}' is not supported", dtype));
  return row->dtype;
}

TensorType read_type(const JsonInput& json) {
  const std::vector<JsonInput> extents = json.at("shape").items();
  if (extents.size() > largest_rank) {
    json.fail(fmt::format("{} dimensions are past the limit of {}", extents.size(), largest_rank));
  }
  TensorType type{read_dtype(json), Shape(extents.size())};
  std::ranges::transform(extents, type.shape.begin(), &JsonInput::integer);
  return type;
}

Entry read_entry(const std::string& name, const JsonInput& json) {
  const std::vector<JsonInput> offsets = json.at("data_offsets").items();
  if (offsets.size() != 2) json.fail("data_offsets must be [begin, end]");
  Entry entry{name, read_type(json), offsets[0].integer(), offsets[1].integer(),
              json.at("dtype").text()};
  if (entry.begin < 0 || entry.end < entry.begin)
    json.fail("data_offsets are negative or reversed");
  const std::int64_t bits = json.locate([&] { return stored_bits(entry.type); });
  if (bits % 8 != 0) json.fail(to_text(entry.type) + " does not fill whole bytes");
  if (bits / 8 != entry.end - entry.begin) {
    json.fail(fmt::format("{} takes {} bytes, but data_offsets span {}", to_text(entry.type),
                          bits / 8, entry.end - entry.begin));
  }
  return entry;
}

// The format requires that the tensors cover the data exactly.
void check_layout(const MappedFile& file, std::vector<Entry>& entries, std::size_t data) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  std::int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      file.fail(fmt::format("the tensor '{:.80}' {} the data before it", entry.name,
                            entry.begin < covered ? "overlaps" : "leaves a gap after"));
    }
    covered = entry.end;
  }
  file.require_data(data, covered);
}

Tensor load(const MappedFile& file, const TensorType& type, std::size_t offset) {
  if (width_of(type.dtype) >= 8) return file.tensor(type, offset);
  const auto held = static_cast<double>(file.text().size() + type.byte_count());
  if (const auto shortfall = memory_shortfall(held)) file.fail("unpacking it " + *shortfall);
  return unpack(std::as_bytes(std::span(file.text())).subspan(offset), type);
}

// The tensor that a U8 one stands for, by its label in the metadata.
Tensor as_labelled(const Tensor& stored, std::string_view label) {
  const bool has_pairs = label.ends_with(pairs_suffix) && !stored.shape().empty();
  if (has_pairs) label.remove_suffix(pairs_suffix.size());
  TensorType type{parse_dtype(label), stored.shape()};
  if (has_pairs) type.shape.back() *= 2;
  return as_codes_of(stored, type);
}

// A tensor that the format cannot hold, as U8 with its label.
std::pair<Tensor, std::string> as_bytes(const Tensor& tensor) {
  const std::string label = name_of(tensor.dtype());
  if (const auto pairs = type_of_pairs(tensor.type()))
    return {reshaped(pack(tensor), pairs->shape), label + std::string(pairs_suffix)};
  return {relabelled(tensor, DType::u8), label};
}

void refuse_other_formats(const MappedFile& file) {
  const std::string_view text = file.text();
  if (text.size() <= length_bytes || text.substr(4, 4) == std::string_view("\0\0\0\0", 4)) return;
  if (text.starts_with("PK")) file.fail("a zip file (.npz, .pt); save the tensors as safetensors");
  if (text.starts_with("version https://git-lfs")) file.fail("a Git LFS pointer; fetch the file");
  if (text[length_bytes] != '{') file.fail("not a safetensors file");
}

void write_elements(OutputFile& file, const Tensor& tensor) {
  const Tensor stored = width_of(tensor.dtype()) < 8 ? pack(tensor) : tensor;
  const std::span<const std::byte> bytes = stored.bytes();
  file.write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

void TensorFile::require_known_dtypes() const {
  if (opaque.empty()) return;
  const auto& [name, tensor] = *opaque.begin();
  throw InputError(fmt::format("the tensor '{:.80}' is {}, which no op takes", name, tensor.dtype));
}

TensorFile read_safetensors(const MappedFile& file) {
  refuse_other_formats(file);
  const std::string_view header = file.header(length_bytes, length_bytes, largest_header);
  TensorFile contents;
  std::vector<Entry> entries;
  const JsonInput root = JsonInput::parse(header, file.name());
  for (const auto& [name, json] : root.members()) {
    if (name != metadata_key) {
      entries.push_back(read_entry(name, json));
    } else if (json.is_object() || !is_null(json.scalar())) {
      for (const auto& [key, value] : json.members()) contents.metadata[key] = value.text();
    }
  }
  const std::size_t data = length_bytes + header.size();
  check_layout(file, entries, data);
  for (const Entry& entry : entries) {
    Tensor tensor = load(file, entry.type, data + entry.begin);
    if (opaque_dtypes.contains(entry.dtype_name)) {
      contents.opaque[entry.name] = {entry.dtype_name, tensor};
      continue;
    }
    if (const auto label = contents.metadata.extract(dtype_key(entry.name))) {
      tensor = root.locate([&] { return as_labelled(tensor, label.mapped()); });
    }
    contents.tensors[entry.name] = tensor;
  }
  return contents;
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  return read_safetensors(MappedFile(path));
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& contents) {
  // Widest first, so that every tensor is aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(contents.tensors.begin(),
                                                      contents.tensors.end());
  for (const auto& [name, tensor] : contents.opaque) {
    if (!contents.tensors.contains(name)) ordered.emplace_back(name, tensor.bits);
  }
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  nlohmann::json json = nlohmann::json::object();
  if (!contents.metadata.empty()) json[metadata_key] = contents.metadata;
  std::int64_t end = 0;
  for (auto& [name, tensor] : ordered) {
    if (stored_bits(tensor.type()) % 8 != 0 || info(tensor.dtype()).safetensors_name.empty())
      std::tie(tensor, json[metadata_key][dtype_key(name)]) = as_bytes(tensor);
    const std::int64_t begin = std::exchange(end, end + stored_bits(tensor.type()) / 8);
    json[name] = {{"dtype", info(tensor.dtype()).safetensors_name},
                  {"shape", tensor.shape()},
                  {"data_offsets", {begin, end}}};
    if (!contents.tensors.contains(name)) json[name]["dtype"] = contents.opaque.at(name).dtype;
  }
  std::string header = json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(header.size());

  OutputFile file(path);
  file.write(std::string(length.begin(), length.end()) + header);
  for (const auto& [name, tensor] : ordered) write_elements(file, tensor);
  file.commit();
}

}  // namespace halfcheck
