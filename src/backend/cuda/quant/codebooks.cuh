// The grids of tensor/quant/grids.h, with each row as one word that grid_block.cuh can use as it is.
#pragma once

#include "backend/cuda/runtime/weights.h"
#include "tensor/quant/stored_block.h"

namespace silt::cuda {

struct alignas(16) Codebooks {
  uint32_t rows[grid_rows.size()];
};

// A row of eight has a digit in each nibble. A row of four has its magnitudes, at bits 5, 21, 0 and 16.
consteval Codebooks make_codebooks() {
  Codebooks books{};
  for (const Type type : {Type::iq3_xxs, Type::iq3_s, Type::iq2_xxs, Type::iq2_xs, Type::iq2_s, Type::iq1_s}) {
    const Coding coding = coding_of(type);
    const Grid grid = coding.grid;
    for (int row = grid.first; row < grid.first + grid.rows; ++row) {
      const uint32_t digits = grid_rows[row];
      for (int i = 0; i < grid.width; ++i) {
        const uint32_t digit = grid.digit(digits, i);
        books.rows[row] |= grid.width == 8 ? digit << 4 * i : coding.level(digit) << (i % 2 * 16 + (i < 2 ? 5 : 0));
      }
    }
  }
  return books;
}

static __device__ const Codebooks global_codebooks = make_codebooks();

}  // namespace silt::cuda
