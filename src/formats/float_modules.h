// Matrices of small floats, with a scale for each tile.
#pragma once

#include <optional>

#include "formats/module_tensors.h"

namespace silt {

// E4M3 becomes Q8_0, whose integer kernels every backend has. A block's step is the tile's scale times a power of two,
// so the weights down to an eighth of the block's largest stay exact, and the smaller ones move by at most 1/128 of it.
LazyTensor fp8_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const std::vector<int64_t>& shape,
                         const ScaleGrid& scales);

// A GGUF's NVFP4 tensor with the NAME.scale that stands beside its NAME.weight; nothing for any other.
std::optional<LazyTensor> with_second_scales(const ModelFile& file, const HostTensor& tensor);

// These keep every value. `codes` has two E2M1 values in a byte, the first in the low half, and `scales` a byte for
// each 32 (E8M0) or 16 (E4M3) of them.
LazyTensor mxfp4_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const RawMatrix& scales);

// A second scale, for the matrix or for each in a stack, multiplies by `factor_of` its stored value.
struct SecondScale {
  RawMatrix stored;
  float (*factor_of)(float);
};
LazyTensor nvfp4_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const RawMatrix& scales,
                           const std::optional<SecondScale>& second);

}  // namespace silt
