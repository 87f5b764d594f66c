// The backend on MLX's C++ library, and through it on Apple's GPUs.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace silt {

struct MlxOptions {
  bool metal = false;  // fails without Metal, instead of taking whatever MLX has
  int threads = 1;     // that convert the weights
  // The operand width of matmuls and attention: 16 or 32. With 0, SILT_MLX_BITS decides, and then the processor.
  int bits = 0;
};

// MLX's smallest group is 32. These types have a scale for each 16 elements, so they are requantised to 8 bits.
constexpr bool mlx_rounds(Type type) { return type == Type::q3_k || type == Type::q6_k; }

std::unique_ptr<Backend> make_mlx_backend(const MlxOptions& options);

}  // namespace silt
