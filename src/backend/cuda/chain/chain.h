// A chain is the products of a few rows that one kernel does in turn. chain.cpp plans it, and product_chain.cu runs it.
//
// Its links hand their outs on as mail: memory that is filled with `not_ready`, and that the reader polls until the
// numbers have come. That takes one trip through the L2 cache, where a barrier takes three. Each chain wipes the last
// one's mail.
#pragma once

#include "backend/cuda/ops/streams.h"

namespace silt::cuda {

inline constexpr int max_chain_length = 9;
inline constexpr int consumer_warps = 16;  // that multiply
inline constexpr int max_chained_rows = 8;
inline constexpr uint32_t not_ready = ~0U;  // a NaN that no arithmetic gives

// The ring of shared memory through which a block streams its weights. A load is one filling of a slot.
inline constexpr int ring_slot_bytes = 10240;
inline constexpr int max_ring_slots = 24;
inline constexpr int ring_barrier_bytes = 1152;
inline constexpr int max_blocks_per_load = 4;

// As many as fit a slot, whatever their scales.
__host__ __device__ constexpr int blocks_per_load(Codes codes) {
  return ring_slot_bytes / (code_bits(codes) * plane_bytes +
                            scale_bytes(codes == Codes::bits6 ? Scales::signed_bytes : Scales::half_pairs));
}

// The operand in shared memory has its columns in order. These gaps, of 16 bytes, spread a warp's reads over the banks.
inline constexpr int quarter_stride = chunk_columns / 32 + 1;
inline constexpr int chunk_stride = 4 * quarter_stride;
__host__ __device__ inline int row_stride(int chunks) { return chunks * chunk_stride | 4; }

// Divides small numbers without the long integer sequence.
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

// A segment, whose tiles are dealt to neighbouring blocks. It has an `out` only if that outlives the chain.
struct TileAssignment : MatmulSegment {
  float* polled;  // if later links read the out
  int block_tiles;
  FastDivisor blocks_per_load;
};

// A write and norm of streams that makes a link's input. Each block works out the one stream that its columns lie in.
struct FusedStreamWrite : StreamWrite {
  float* out_polled;
  float* normed_polled;
  FastDivisor stream_chunks;
};

// What is the same for all blocks of a link. They take their tiles in passes of as many as there is room for the sums
// of. If there are several teams, each takes one split of the columns, and they mail each other their sums.
struct MatmulPlan {
  Input input;
  FusedStreamWrite write;  // if it has a y
  int sum_columns;
  const float* residual;
  const float* streams;  // if given, the product is a StreamRead's, and the outs gate these
  float* split_sums;     // as Matmul::sums
  // Outs that outlive the chain may lie where its inputs did. Unless the mail shows that those have been read, these
  // count the blocks at each Arrival.
  uint32_t* arrivals;
  int matrices;            // that a block takes the same tiles of: a GLU's two, or the part of one for each stream
  FastDivisor interleave;  // all of those, or 1 if their layouts differ
  int split_groups;
  int split_chunks;
  int pass_tiles;
  FastDivisor rows;
  FastDivisor chunks;   // of a block
  uint32_t operand_at;  // in the dynamic shared memory
  uint32_t factors_at;  // after those of the rows
  uint32_t sums_at;
};

struct ChainedMatmul : MatmulPlan {
  TileAssignment segments[Matmul::max_segments];
  FastDivisor group_blocks;
  FastDivisor last_chunks;  // of a block of the last team
  int writing_block;        // of each team: it stores the FusedStreamWrite's outs
};

struct Chain {
  int count;
  FastDivisor slots;
  std::span<std::byte> polled;
  std::span<std::byte> stale_polled;
  ChainedMatmul matmuls[max_chain_length + 1];  // the one after the last is only called into the cache
};

void enqueue_chain(const Chain& chain, size_t shared_bytes, Run& run);

}  // namespace silt::cuda
