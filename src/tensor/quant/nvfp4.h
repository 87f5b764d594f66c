// NVFP4's second scale, which files keep outside the blocks.
#pragma once

#include "tensor/tensor.h"

namespace silt {

// Copies a matrix or a stack of NVFP4 into Type::nvfp4_scaled. Each of the scales multiplies an equal share of the
// rows: there is one in all, one for each expert, or one for each row.
HostTensor with_second_scales(const HostTensor& nvfp4, std::span<const float> scales);

}  // namespace silt
