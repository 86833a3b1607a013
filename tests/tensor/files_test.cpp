#include <gmock/gmock.h>

#include <random>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "tensor/npy.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using namespace std::string_literals;

// On the heap and of the exact size, so that a sanitizer sees any read past the end.
MappedFile in_memory(const std::string& bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(bytes.size());
  std::ranges::copy(std::as_bytes(std::span(bytes)), owner->begin());
  return {"file", {owner, owner->data()}, bytes.size()};
}

std::string with_length(const std::string& header, std::size_t width) {
  const auto length = std::bit_cast<std::array<char, 8>>(header.size());
  return std::string(length.data(), width) + header;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return with_length(header, 8) + data;
}

std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets, const std::string& data) {
  return safetensors(R"({"x":{"dtype":")" + dtype + R"(","shape":[)" + shape +
                         R"(],"data_offsets":[)" + offsets + "]}}",
                     data);
}

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + with_length(header, 2) + data;
}

std::vector<double> values_of_x(const std::string& bytes) {
  return read_safetensors(in_memory(bytes)).tensors.at("x").values();
}

TEST(Safetensors, UnpacksNarrowCodesFromTheLowestBit) {
  EXPECT_THAT(values_of_x(one_tensor("F4", "4", "0,2", "\x21\xF7")), ElementsAre(0.5, 1, 6, -6));
  // The codes 1, 8, 31 and 63.
  EXPECT_THAT(values_of_x(one_tensor("F6_E2M3", "4", "0,3", "\x01\xF2\xFD")),
              ElementsAre(0.125, 1, 7.5, -7.5));
}

TEST(Safetensors, ReadsUnalignedData) {
  const std::string header = R"({"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]},)"
                             R"("x":{"dtype":"F32","shape":[1],"data_offsets":[1,5]}})";
  for (const char* padding : {"", " ", "  ", "   "}) {
    EXPECT_THAT(values_of_x(safetensors(header + padding, "\7\0\0\xC0\x3F"s)), ElementsAre(1.5));
  }
}

TEST(Safetensors, KeepsEveryDtypeAndLength) {
  const TemporaryFolder folder;
  TensorFile written{.metadata = {{"note", "a \"quoted\" line\n"}}};
  for (const DTypeInfo& row : all_dtypes()) {
    for (std::int64_t n = 0; n < 9; ++n) {
      Tensor tensor({row.dtype, {n}});
      const int bits =
          row.format != nullptr ? row.format->bits() : std::min(width_of(row.dtype), 8);
      for (std::int64_t i = 0; i < n; ++i) tensor.set_bits(i, (37 * i + 11) % (1LL << bits));
      written.tensors[to_text(tensor.type())] = tensor;
    }
  }
  write_safetensors(folder.path() / "all", written);
  const TensorFile read = read_safetensors(folder.path() / "all");
  EXPECT_EQ(read.metadata, written.metadata);
  for (const auto& [name, tensor] : written.tensors) {
    EXPECT_EQ(read.tensors.at(name).type(), tensor.type());
    EXPECT_TRUE(std::ranges::equal(read.tensors.at(name).bytes(), tensor.bytes())) << name;
  }
}

TEST(Safetensors, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"abc", "cut short"},
      {"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F{}", "past the limit"},
      {"just a line of text", "not a safetensors file"},
      {"PK\3\4 and the rest", "zip"},
      {safetensors(std::string(100000, '['), ""), "nested"},
      {safetensors(R"({"__metadata__":{"a":1}})", ""), "expected a string"},
      {one_tensor("F16", "2", "0,4", "abc"), "cut short"},
      {one_tensor("F16", "2", "0,4", "abcde"), "4 of 5 bytes"},
      {one_tensor("F16", "3", "0,4", "abcd"), "takes 6 bytes"},
      {one_tensor("F16", "1", "2,4", "abcd"), "gap"},
      {one_tensor("F16", "1", "4,2", "abcd"), "reversed"},
      {one_tensor("F16", "-2,-1", "0,4", "abcd"), "negative"},
      {one_tensor("F16", "4294967296,4294967296", "0,0", ""), "past the limit"},
      {one_tensor("F4", "3", "0,2", "ab"), "whole bytes"},
      {one_tensor("C128", "0", "0,0", ""), "C128"},
      {one_tensor("C64", "1", "0,4", "1234"), "takes 8 bytes"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { read_safetensors(in_memory(fault.first)); },
                ThrowsMessage<InputError>(HasSubstr(fault.second)));
  }
}

TEST(Npy, ReordersBytesAndElements) {
  const std::string file = npy(R"({"shape": (2L, 3L), "fortran_order": True, "descr": ">i2"})",
                               "\0\1\0\4\0\2\0\5\0\3\1\0"s);
  EXPECT_THAT(read_npy(in_memory(file), {}).values(), ElementsAre(1, 2, 3, 4, 5, 256));
}

TEST(Npy, NamesWhatIsWrong) {
  const auto array = [](const std::string& descr, const std::string& shape) {
    return npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }", "ab");
  };
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"\x93NUMPY", "cut short"},
      {"\x93NUMPY\4\0\0\0\0\0"s, "version"},
      {"\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "past the limit"},
      {npy("{'descr': '<f2'}", ""), "no 'fortran_order'"},
      {array("'<f2'", "(2,)"), "cut short"},
      {array("'<f2'", "(-1,)"), "negative"},
      {array("'<f2'", "(99999999999999999999,)"), "64-bit"},
      {array("'<f2'", std::string(60000, '(')), "bad header"},
      {array("'|O'", "()"), "not supported"},
      {array("[('a', '<f2')]", "()"), "structured"},
      {array("'<V2'", "()"), "--dtype bf16"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { read_npy(in_memory(fault.first), DType::e4m3); },
                ThrowsMessage<InputError>(HasSubstr(fault.second)));
  }
}

// Each mutant is refused as bad input, or gives tensors that lie wholly inside it.
void fuzz(const std::string& sound, const std::function<Tensors(const MappedFile&)>& read) {
  constexpr std::string_view likely = "0123456789-,.e[](){}\"' ";
  std::seed_seq seed(sound.begin(), sound.end());
  std::mt19937 random(seed);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = sound;
    for (std::size_t edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
      const std::size_t at = random() % bytes.size();
      switch (random() % 8) {
        case 0: bytes.resize(at); break;
        case 1: std::swap(bytes[at], bytes[random() % bytes.size()]); break;
        case 2: bytes.insert(at, 1 + random() % 20, '9'); break;
        case 3: bytes[at] = static_cast<char>(random()); break;
        default: bytes[at] = likely[random() % likely.size()];
      }
    }
    try {
      for (const auto& [name, tensor] : read(in_memory(bytes))) {
        ASSERT_LE(tensor.values().size(), 2 * bytes.size());
      }
      ++accepted;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("file: "));
    }
  }
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(100), testing::Lt(4000)));
}

TEST(Safetensors, SurvivesMutation) {
  fuzz(safetensors(R"({"__metadata__":{"c.dtype":"e2m1"},)"
                   R"("a":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},)"
                   R"("b":{"dtype":"F6_E3M2","shape":[16],"data_offsets":[12,24]},)"
                   R"("c":{"dtype":"U8","shape":[11],"data_offsets":[24,35]}})",
                   std::string(35, '\1')),
       [](const MappedFile& file) { return read_safetensors(file).tensors; });
}

TEST(Npy, SurvivesMutation) {
  fuzz(npy("{'descr': '>f2', 'fortran_order': True, 'shape': (2, 3, 4), }    \n",
           std::string(48, '\1')),
       [](const MappedFile& file) { return Tensors{{"x", read_npy(file, DType::bf16)}}; });
}

}  // namespace
}  // namespace halfcheck
