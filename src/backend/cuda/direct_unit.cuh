// Products with units that are read straight from global memory, for kernels whose warps take only a few of them or
// learn late which they need.
#pragma once

#include "backend/cuda/operand.cuh"
#include "backend/cuda/unit.cuh"

namespace silt::cuda {

// A warp's product of one unit with that chunk of an operand of up to 8 rows: sums[row][tile_rows], without the
// factors.
__device__ __forceinline__ void multiply_unit(const Matrix& matrix, int tile, int chunk, const uint4* halves, int rows,
                                              float* sums) {
  const int lane = lane_index();
  halves += min(lane / 4, rows - 1) * 4 + lane % 4;
  float parts[4] = {};
  with_codes(matrix.codes, [&](auto codes) {
    DirectUnit<codes.value> unit;
    unit.open(matrix, matrix.unit(tile, chunk));
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      Pair weights[group_pairs];
      unit.decode(matrix, group, weights);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = halves[(2 * group + half) * rows * 4];
        multiply_add(parts, weights + 8 * half, x.x, x.y);
        multiply_add(parts, weights + 8 * half + 4, x.z, x.w);
      }
    }
  });
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (const int row = 2 * (lane % 4) + i % 2; row < rows) sums[row * tile_rows + lane / 4 + i / 2 * 8] = parts[i];
  }
}

// By a warp. Brings neighbouring units into the L2 cache.
__device__ inline void prefetch_units(const Matrix& matrix, int tile, int chunk, int count) {
  warp_prefetch(matrix.unit(tile, chunk), count * matrix.unit_bytes);
}

// An operand of one group of rows at the start of shared memory, and then room for sums.
struct SharedOperand : Operand {
  float* sums;

  __device__ SharedOperand(int rows, int chunks) {
    halves = dynamic_shared<uint4>();
    factors = reinterpret_cast<float*>(halves + rows * chunks * chunk_loads);
    squares = factors + rows * chunks;
    group_rows = rows;
    sums = squares + rows * chunks;
  }

  static size_t bytes(int rows, int chunks, int units) {
    return rows * (chunks * (chunk_loads * sizeof(uint4) + 2 * sizeof(float)) + units * tile_rows * sizeof(float));
  }

  __device__ const uint4* chunk(int index) const { return halves + index * group_rows * chunk_loads; }

  // A row's sum at one row of a tile, whose units follow each other from `first_unit`, as do their chunks.
  __device__ float total(int first_unit, int first_factor, int chunks, int row, int tile_row) const {
    float sum = 0;
    for (int i = 0; i < chunks; ++i) {
      sum = fmaf(sums[((first_unit + i) * group_rows + row) * tile_rows + tile_row], factors[first_factor + i], sum);
    }
    return sum;
  }
};

}  // namespace silt::cuda
