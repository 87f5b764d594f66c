// Reads MLX's quantised matrices. NAME.weight holds each row's bit-packed codes, and NAME.scales a number for each
// group of columns. In the affine mode weight = scale * code + bias; in the others the codes are small floats.
#pragma once

#include "formats/module_tensors.h"

namespace silt {

// In the affine mode.
struct MlxMatrix {
  HostTensor codes;
  HostTensor scales;
  HostTensor biases;
  int bits = 0;
  int group = 0;

  // Includes the expert dimension, if any.
  std::vector<int64_t> shape() const;

  // One byte for each column.
  std::vector<uint8_t> row_codes(int64_t row) const;
};

bool is_mlx_affine(const ModelFile& file, std::string_view name);

// `name` is in file.packed_u32. Fails if its parts do not match each other and the config.
MlxMatrix read_mlx_matrix(const ModelFile& file, std::string_view name);

// In any mode. Affine scales and biases become F16, which keeps every BF16 value from 8e-6 to 65,000.
LazyTensor read_mlx_module(ModuleTensors& module);

}  // namespace silt
