// Streams a warp's packed blocks through shared memory with cp.async, so that one piece loads while another is decoded.
#pragma once

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/quant/packed_block.cuh"

namespace silt::cuda {

// A slot holds a piece's planes and then, for a packed block's first piece, its scales.
__host__ __device__ inline int slot_bytes(const Matrix& matrix) {
  return piece_planes(matrix.codes) * plane_bytes + matrix.scale_bytes();
}

inline int widest_slot(const Matmul& matmul) {
  int bytes = 0;
  for (int index = 0; index < matmul.count; ++index) bytes = std::max(bytes, slot_bytes(matmul.segments[index].matrix));
  return bytes;
}

class AsyncLoader {
 public:
  __device__ explicit AsyncLoader(const Matrix& matrix) : scale_bytes_left_(matrix.scale_bytes() - 16 * lane_index()) {}

  __device__ __forceinline__ void request(Codes codes, std::byte* slot, const std::byte* packed_block,
                                          int piece) const {
    const int bytes = piece_planes(codes) * plane_bytes;
    slot += 16 * lane_index();
    packed_block += 16 * lane_index();
#pragma unroll
    for (int at = 0; at < piece_planes(Codes::bits6) * plane_bytes; at += plane_bytes) {
      if (at < bytes) cp_async(slot + at, packed_block + piece * bytes + at);
    }
    if (codes == Codes::halves || piece > 0) return;
    const std::byte* scales = packed_block + code_bits(codes) * plane_bytes;
    if (scale_bytes_left_ > 0) cp_async(slot + bytes, scales);
    if (code_bits(codes) <= 2 && scale_bytes_left_ > plane_bytes)
      cp_async(slot + bytes + plane_bytes, scales + plane_bytes);
  }

  // Call after cp_async_wait_all(). The slot is then free.
  template <Codes codes>
  static __device__ __forceinline__ void take(Dequantizer<codes>& reader, const Matrix& matrix, const std::byte* slot,
                                              int piece) {
    __syncwarp();
    if (piece == 0) reader.load_scales(matrix, slot + piece_planes(codes) * plane_bytes);
    reader.load_piece(slot);
    __syncwarp();
  }

 private:
  int scale_bytes_left_;  // from the lane's first on
};

}  // namespace silt::cuda
