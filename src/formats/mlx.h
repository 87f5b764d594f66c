// Reads MLX's affine-quantised matrices. NAME.weight holds each row's bit-packed codes, and NAME.scales and NAME.biases
// a number for each group of columns: weight = scale * code + bias.
#pragma once

#include "formats/model_file.h"

namespace silt {

struct MlxMatrix {
  HostTensor codes;
  HostTensor scales;
  HostTensor biases;
  int bits = 0;
  int group = 0;

  // The smallest block format that holds these codes: Q4_1, Q5_1 or AFFINE8.
  Type type() const;

  // Includes the expert dimension, if any.
  std::vector<int64_t> shape() const;

  // One byte for each column.
  std::vector<uint8_t> row_codes(int64_t row) const;

  // A copy in type(). Scales and biases become F16, which keeps every BF16 value from 8e-6 to 65,000.
  HostTensor to_blocks() const;
};

// `name` is in file.packed_u32. Fails if its parts do not match each other and the config.
MlxMatrix read_mlx_matrix(const ModelFile& file, std::string_view name);

}  // namespace silt
