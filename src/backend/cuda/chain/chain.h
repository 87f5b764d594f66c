// The fused decode kernel. A chain is a sequence of GEMVs (matmuls of a few rows) that one persistent kernel runs.
// chain.cpp gathers it, and kernel.cu runs it.
//
// Each matmul passes its outputs to the next through a polled buffer: memory that is filled with `not_ready`, and that
// the consumer spins on until the values arrive. That takes one round trip to the L2 cache, where a grid barrier takes
// three. Each chain resets the previous chain's polled buffers.
#pragma once

#include "backend/cuda/ops/streams.h"

namespace silt::cuda {

inline constexpr int max_chain_length = 9;
inline constexpr int consumer_warps = 16;
inline constexpr uint32_t not_ready = ~0U;  // a NaN that no arithmetic produces

// The ring buffer in shared memory through which a block streams its weights. A load fills one slot.
inline constexpr int ring_slot_bytes = 10240;
inline constexpr int max_ring_slots = 24;
inline constexpr int ring_barrier_bytes = 1152;
inline constexpr int max_blocks_per_load = 4;

// The packed blocks that fit a slot, whatever their scale layout.
__host__ __device__ constexpr int blocks_per_load(Codes codes) {
  if (code_bits(codes) < 4) return max_blocks_per_load;
  return ring_slot_bytes / (code_bits(codes) * plane_bytes +
                            scale_bytes(codes == Codes::bits6 ? Scales::signed_bytes : Scales::half_pairs));
}

// The operand in shared memory has its columns in order, with 16 bytes of padding against bank conflicts.
inline constexpr int quarter_stride = chunk_columns / 32 + 1;
inline constexpr int chunk_stride = 4 * quarter_stride;
__host__ __device__ inline int row_stride(int chunks) { return chunks * chunk_stride | 4; }

// Divides small numbers by multiplying with a precomputed reciprocal.
struct FastDivisor {
  int value;
  uint32_t inverse;

  FastDivisor() = default;
  explicit FastDivisor(int of) : value(of), inverse(ceil_div(1U << 31U, of)) {}
#ifdef __CUDACC__
  __device__ int quotient(int number) const { return __umulhi(2 * number, inverse); }
  __device__ int remainder(int number) const { return number - quotient(number) * value; }
#endif
};

// A segment whose tiles are assigned to a range of thread blocks. `out` is set only if the output outlives the chain.
struct TileAssignment : MatmulSegment {
  float* polled;  // set if later matmuls of the chain read the output
  int block_tiles;
  FastDivisor blocks_per_load;
};

// A WriteStreams and StreamNorm, fused into the staging of a matmul's input. Each block computes the one stream that
// its columns lie in.
struct FusedStreamWrite : StreamWrite {
  float* out_polled;
  float* normed_polled;
  FastDivisor stream_chunks;
};

// The parameters that all blocks of a matmul share. A block processes `pass_tiles` tiles at a time, limited by shared
// memory for partial sums. With split-K, each group of blocks covers one range of K; the groups exchange partial sums
// through polled buffers.
struct MatmulPlan {
  Input input;
  FusedStreamWrite write;  // if it has a y
  int sum_columns;
  const float* residual;
  const float* streams;  // if set, this is a StreamRead's matmul, whose outputs gate these streams
  float* split_sums;     // as Matmul::sums
  // Outputs that outlive the chain may alias its inputs. Unless data dependencies prove that the inputs have been read,
  // these counters form a grid barrier for each Arrival.
  uint32_t* arrivals;
  int matrices;            // of which a block takes the same tiles: a GLU's two, or one part for each stream
  FastDivisor interleave;  // how many of those are interleaved: all, or 1 if their layouts differ
  int split_groups;
  int split_chunks;
  int pass_tiles;
  FastDivisor rows;
  FastDivisor chunks;   // of a block
  uint32_t operand_at;  // in the dynamic shared memory
  uint32_t factors_at;  // after the rows' norm factors
  uint32_t sums_at;
  const float* row_gates;  // if set, the sigmoid of a row's gate scales its sums
  bool sums_experts;       // each K split is one chosen expert's down matrix; see experts.cuh
};

struct ChainedMatmul : MatmulPlan {
  TileAssignment segments[Matmul::max_segments];
  FastDivisor group_blocks;
  FastDivisor last_chunks;  // of a block of the last split-K group
  int writing_block;        // the block of each split-K group that stores the FusedStreamWrite's outputs
};

// The segments that have thread blocks and outputs of their own.
template <class AnyMatmul>
auto assignments_of(AnyMatmul& matmul) {
  const auto count = std::ranges::count_if(matmul.segments,
                                           [](const TileAssignment& assignment) { return assignment.matrix.rows > 0; });
  return std::span(matmul.segments, matmul.matrices > 1 ? 1 : count);
}

// The routed experts of one row, if the chain has them.
struct ChainedExperts {
  static constexpr int max_count = chunk_columns;

  const float* logits = nullptr;
  int gate_up = -1;  // the index of their first matmul
  int count;
  int used;
  bool normalized;
  FastDivisor hidden_tiles;
  int gate_up_step;  // in tiles, from one expert to the next
};

struct Chain {
  int count;
  ChainedExperts experts;
  FastDivisor slots;
  int codebooks_at;  // in the dynamic shared memory: a copy of the first codebook_bytes of the codebooks
  int codebook_bytes;
  std::span<std::byte> polled;
  std::span<std::byte> stale_polled;
  ChainedMatmul matmuls[max_chain_length + 1];  // the one after the last is only prefetched
};

void enqueue_chain(const Chain& chain, size_t shared_bytes, Run& run);

}  // namespace silt::cuda
