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

// The types that MLX cannot hold exactly in few bits, for their non-linear codes or a scale for each 16 elements.
constexpr bool mlx_rounds(Type type) {
  return type == Type::q3_k || type == Type::q6_k || type == Type::iq4_nl || type == Type::iq4_xs ||
         type == Type::iq3_xxs || type == Type::iq2_xxs || type == Type::iq2_xs || type == Type::iq2_s ||
         type == Type::iq1_m;
}

std::unique_ptr<Backend> make_mlx_backend(const MlxOptions& options);

}  // namespace silt
