#pragma once

#include <optional>

#include "tensor/mapped_file.hpp"

namespace halfcheck {

bool is_npy(const MappedFile& file);

// A NumPy .npy file of version 1 to 3. It is copied only if it is big-endian or in Fortran order.
// ml_dtypes' arrays are saved without their type, which `untyped_as` gives. Throws InputError.
Tensor read_npy(const MappedFile& file, std::optional<DType> untyped_as);

}  // namespace halfcheck
