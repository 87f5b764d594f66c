// F16 tiles in shared memory, and a warp's MMAs with them. A warp's result has 16 rows and is an array of pieces: the
// 16 x 8 accumulator fragments that mma() describes.
#pragma once

#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

// The row and column, in a result, of element i of the lane's accumulator fragment.
__device__ inline int result_row(int i) { return lane_index() / 4 + 8 * (i / 2); }
__device__ inline int result_column(int piece, int i) { return 8 * piece + 2 * (lane_index() % 4) + i % 2; }

template <int columns>
struct Tile {
  static constexpr int stride = columns + 8;  // padded against bank conflicts

  uint16_t* data;

  __device__ uint16_t* at(int row, int column = 0) const { return data + row * stride + column; }
  __device__ Tile from_row(int row) const { return {at(row)}; }

  // Called by the whole block. Elements outside the present rows and columns become zeros.
  template <int rows, int threads>
  __device__ __forceinline__ void start_load(const uint16_t* from, int from_stride, int present_rows,
                                             int present_columns) const {
    constexpr int row_loads = columns / 8;
#pragma unroll
    for (int first = 0; first < rows * row_loads; first += threads) {
      const uint32_t cell = first % row_loads + threadIdx.x;
      const int column = cell % row_loads * 8;
      const int row = first / row_loads + cell / row_loads;
      const bool present = row < present_rows && column < present_columns;
      cp_async(at(row, column), present ? from + row * from_stride + column : from, present);
    }
  }

  // Loads 16 columns of the first 16 rows as an A fragment.
  __device__ __forceinline__ void load_a_fragment(Half2 (&left)[4], int column) const {
    ldmatrix(left, at(lane_index() % 16, column + lane_index() / 16 * 8));
  }

  // result += left * transpose(the tile's 16 columns from `column`)
  template <int pieces>
  __device__ __forceinline__ void mma_transposed(float (&result)[pieces][4], const Half2 (&left)[4], int column) const {
    const int lane = lane_index();
#pragma unroll
    for (int piece = 0; piece < pieces; piece += 2) {
      Half2 right[4];
      ldmatrix(right, at(8 * piece + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
      mma(result[piece], left, right[0], right[1]);
      mma(result[piece + 1], left, right[2], right[3]);
    }
  }

  // result += left * the tile's 16 rows from `row`
  __device__ __forceinline__ void mma_plain(float (&result)[columns / 8][4], const Half2 (&left)[4], int row) const {
#pragma unroll
    for (int piece = 0; piece < columns / 8; piece += 2) {
      Half2 right[4];
      ldmatrix_transposed(right, at(row + lane_index() % 16, 8 * piece + lane_index() / 16 * 8));
      mma(result[piece], left, right[0], right[1]);
      mma(result[piece + 1], left, right[2], right[3]);
    }
  }

  // result += the first 16 rows of `left` * transpose(the tile)
  template <int pieces>
  __device__ __forceinline__ void add_dot_products(float (&result)[pieces][4], Tile left) const {
#pragma unroll
    for (int column = 0; column < columns; column += 16) {
      Half2 part[4];
      left.load_a_fragment(part, column);
      mma_transposed(result, part, column);
    }
  }
};

// Converts a result's 16 columns from `column` to the A fragment of the next MMA.
template <int pieces>
__device__ __forceinline__ void to_a_fragment(Half2 (&left)[4], const float (&result)[pieces][4], int column) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float (&piece)[4] = result[column / 8 + i / 2];
    left[i] = pack_half2(piece[i % 2 * 2], piece[i % 2 * 2 + 1]);
  }
}

}  // namespace silt::cuda
