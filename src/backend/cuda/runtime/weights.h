// The layout of repacked weights on the GPU.
//
// A matrix is divided into tiles of 16 rows and chunks of 256 columns, padded with zeros. A packed block is one chunk
// of one tile, and a tile's packed blocks are contiguous. In a packed block, lane l of a warp owns rows l / 4 and l / 4
// + 8 and the 64 columns from 64 * (l % 4), as four groups of 16. The quantised codes come first, in planes of 16 bytes
// a lane, and then the scales.
//
// Dequantisation needs no integer conversion: codes are unsigned, and placed so that masking them yields the subnormal
// F16 numbers code / 2^24. One half2 FMA then makes two weights in MMA fragment order, divided by the matrix's `scale`.
#pragma once

#include "backend/cuda/runtime/device.h"
#include "graph/ops.h"

namespace silt::cuda {

inline constexpr int tile_rows = 16;
inline constexpr int chunk_columns = 256;
inline constexpr int plane_bytes = 512;

// `levels4` index a table of 16 levels. `quads` and `octets` index grids with rows of four and of eight.
enum class Codes : uint8_t {
  octets = 1,
  bits2 = 2,
  quads = 3,
  bits4 = 4,
  bits5 = 5,
  bits6 = 6,
  bits8 = 8,
  halves = 16,
  levels4 = 32 + 4,
};

// Which is also the number of planes. Types of the same codes that need more bits keep those among their scales.
// Kernels ask in their inner loops, so it has no branches.
__host__ __device__ constexpr int code_bits(Codes codes) { return static_cast<int>(codes) % 32; }

// Each lane has a word of scales for each of its rows, or half a word in the wide layouts. A second word, if any,
// follows those of all the lanes.
enum class Scales : uint8_t {
  none,
  byte_pairs,         // a scale and a minimum per 32 columns; four lanes share the F16 factors of both
  nibble_pairs,       // the same per 16 columns
  signed_bytes,       // a scale plus 128 per 16 columns; factors as above, the second for the zero point
  wide_signed_bytes,  // the same per 32 columns
  float_bytes,        // bits 7 to 14 of an F16 scale per 16 columns; the factor is there twice
  wide_float_bytes,   // the same per 32 columns
  halves,             // an F16 scale per 32 columns
  half_pairs,         // the same, and a second word of F16 offsets
  q3_k,               // signed bytes, a pair of factors for each four lanes, and a plane of third bits
  iq3_xxs,            // for these, see quant/grid_block.cuh
  iq3_s,
  iq2_xxs,
  iq2_xs,
  iq2_s,
  iq1_s,
  iq1_m,
};

__host__ __device__ constexpr bool is_wide(Scales scales) {
  return scales == Scales::wide_signed_bytes || scales == Scales::wide_float_bytes;
}

__host__ __device__ constexpr bool has_float_bytes(Scales scales) {
  return scales == Scales::float_bytes || scales == Scales::wide_float_bytes;
}

inline constexpr int factor_pair_bytes = 32;

__host__ __device__ constexpr int scale_bytes(Scales scales) {
  switch (scales) {
    case Scales::none:
      return 0;
    case Scales::wide_signed_bytes:
    case Scales::wide_float_bytes:
      return 192;
    case Scales::halves:
      return 256;
    case Scales::half_pairs:
      return 512;
    case Scales::iq3_xxs:
      return factor_pair_bytes + 64;
    case Scales::iq3_s:
      return factor_pair_bytes + 192;
    case Scales::iq2_xxs:
      return factor_pair_bytes + plane_bytes;
    case Scales::iq2_xs:
      return factor_pair_bytes + 128 + plane_bytes;
    case Scales::q3_k:
    case Scales::iq2_s:
      return factor_pair_bytes + 256 + plane_bytes;
    case Scales::iq1_s:
      return factor_pair_bytes + 256;
    case Scales::iq1_m:
      return factor_pair_bytes + 384;
    default:
      return 320;
  }
}

struct Matrix {
  const std::byte* packed_blocks = nullptr;
  float scale = 1;  // a power of two
  int rows = 0;
  int chunks = 0;
  int packed_block_bytes = 0;
  Codes codes = Codes::halves;
  Scales scales = Scales::none;
  uint8_t zero = 0;                // the zero point, in the types that have no minimums
  uint8_t codebook_kilobytes = 0;  // from the start of the codebooks to the end of its grid

  __host__ __device__ int tiles() const { return ceil_div(rows, tile_rows); }
  size_t bytes() const { return static_cast<size_t>(tiles()) * chunks * packed_block_bytes; }
  __host__ __device__ int scale_bytes() const { return packed_block_bytes - code_bits(codes) * plane_bytes; }
  __host__ __device__ const std::byte* packed_block(int tile, int chunk) const {
    return packed_blocks + (int64_t{tile} * chunks + chunk) * packed_block_bytes;
  }
};

struct MatrixWeight : Weight {
  Buffer memory;
  mutable Matrix matrix;  // a streamed one's address changes with each batch
};

// An offloaded matrix. Its `memory` is pinned host memory, in the same layout.
struct HostMatrix : MatrixWeight {
  std::unique_ptr<Weight> on_cpu;  // with Offload::cpu
};

inline const HostMatrix* as_offloaded(const Weight* weight) { return dynamic_cast<const HostMatrix*>(weight); }

struct Parameters : Weight {
  Buffer memory;
  float largest = 0;  // magnitude
};

// The layout that repack() will give a matrix, without its address and scale.
Matrix plan_layout(const Weight& weight);

// A dry run may be given the weights of an outline, which have a shape and no memory.
inline Matrix matrix_of(const Weight* weight) {
  const auto* loaded = dynamic_cast<const MatrixWeight*>(weight);
  return loaded != nullptr ? loaded->matrix : plan_layout(*weight);
}

inline const Parameters& parameters_of(const Weight* weight) {
  static const Parameters none;
  const auto* loaded = dynamic_cast<const Parameters*>(weight);
  return loaded != nullptr ? *loaded : none;
}

inline const float* floats_of(const Weight* weight) {
  return reinterpret_cast<const float*>(parameters_of(weight).memory.get());
}

// Fills in the weight's memory and matrix from its bytes in file layout, which are already on the GPU.
void repack(Device& device, const std::byte* stored, MatrixWeight& weight);

}  // namespace silt::cuda
