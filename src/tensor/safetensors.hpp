#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tensor/mapped_file.hpp"
#include "tensor/packing.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

// A tensor of a dtype that safetensors has and halfcheck lacks. It is only carried along.
struct OpaqueTensor {
  std::string dtype;  // As the file spells it.
  Tensor bits;        // Its shape, with unsigned integers of its width.
};

struct TensorFile {
  Tensors tensors;
  std::map<std::string, std::string> metadata;
  std::map<std::string, OpaqueTensor> opaque;

  // Throws InputError if it has an opaque tensor.
  void require_known_dtypes() const;
};

// The tensors stay in the mapped file, except that 4- and 6-bit ones are unpacked to a byte each.
// Throws InputError, with the file's name and the cause.
TensorFile read_safetensors(const MappedFile& file);
TensorFile read_safetensors(const std::filesystem::path& path);

// The file appears whole or not at all. Throws CannotRun.
// The format cannot hold 4- or 6-bit elements that end inside a byte. Such a tensor is stored as
// U8, a code to a byte, with its dtype in the metadata under "NAME.dtype". Nor has it
// 4-bit integers: they are U8 too, in pairs labelled "i4x2" if the last extent is even. Reading
// undoes both.
void write_safetensors(const std::filesystem::path& path, const TensorFile& contents);

}  // namespace halfcheck
