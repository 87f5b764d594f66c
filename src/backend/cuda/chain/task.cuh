// A block's part of a link of a chain.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/matmul/operand.cuh"

namespace silt::cuda {

inline constexpr int chain_threads = 32 * chain_warps;

__device__ inline void sync_workers() { sync_first_threads<chain_threads>(); }

// A block has begun a link when all its warps have ended the last one.
enum class Arrival : uint8_t { begun, staged };

// The matrices of a link that have one layout. Their tiles take turns: the first of each, the second of each, and so
// on.
struct Weave {
  Matrix matrix;  // from the block's first unit of the first one
  Divisor load_units;
};

// Its places in shared memory are addresses.
struct alignas(16) Task : LinkPlan {
  Weave weaves[2];
  int64_t matrix_stride;  // in a weave
  const float* bias;
  float* out;
  float* mail;
  int team;
  int first_chunk;
  int first_tile;
  int tiles;

  __device__ __forceinline__ void describe(const Link& link) {
    const int own_team = link.team_blocks.quotient(blockIdx.x);
    const int member = link.team_blocks.remainder(blockIdx.x);
    const Deal& deal = link.segments[segment_of_block(link, member)];
    const int start = (member - deal.first_block) * deal.block_tiles;
    const int chunk = own_team * link.chunks.value;
    const auto weave = [&](const Deal& of) {
      Weave own{of.matrix, of.load_units};
      own.matrix.units = of.matrix.unit(start, chunk);
      return own;
    };
    const uint32_t shared = shared_address(dynamic_shared<std::byte>());
    static_cast<LinkPlan&>(*this) = link;
    weaves[0] = weave(deal);
    weaves[1] = weave(link.segments[1]);
    matrix_stride =
        (link.streams != nullptr ? deal.matrix.unit(deal.matrix.tiles(), 0) : link.segments[1].matrix.units) -
        deal.matrix.units;
    bias = deal.bias;
    out = deal.out;
    mail = deal.mail;
    team_sums = link.team_sums + deal.first_sum;
    team = own_team;
    first_chunk = chunk;
    first_tile = start;
    tiles = own_team < link.teams ? max(0, min(deal.block_tiles, deal.matrix.tiles() - start)) : 0;
    operand_at = link.operand_at + shared;
    factors_at = link.factors_at + shared;
    sums_at = link.sums_at + shared;
    if (own_team + 1 == link.teams) chunks = link.last_chunks;
    if (member != link.writing_block) write.out = write.normed = write.out_mail = write.normed_mail = nullptr;
  }

  // By one thread.
  __device__ void arrive(Arrival at) const {
    if (arrivals != nullptr) count_arrival(arrivals + static_cast<int>(at));
  }

  // By a whole warp. A count starts from `unsent`.
  __device__ void await_all(Arrival at) const {
    if (arrivals == nullptr) return;
    while (__any_sync(all_lanes, peek(arrivals + static_cast<int>(at)) != gridDim.x - 1)) continue;
  }

  __device__ int weave_count() const { return woven.value == matrices ? 1 : 2; }

  // The units of so many tiles of one weave are runs of the block's chunks.
  __device__ int weave_units(int tile_count) const { return tile_count * woven.value * chunks.value; }

  __device__ const std::byte* run_start(int weave, int run) const {
    return weaves[weave].matrix.unit(woven.quotient(run), 0) + woven.remainder(run) * matrix_stride;
  }

  __device__ Operand operand() const {
    auto* factors = shared_at<float>(factors_at);
    return {shared_at<uint4>(operand_at), factors, factors + rows.value * chunks.value};
  }

  __device__ float* row_factors() const { return shared_at<float>(factors_at) - max_chained_rows; }

  // [row, tile_rows] for each unit of a pass.
  __device__ float* sums(int unit) const { return shared_at<float>(sums_at) + unit * rows.value * tile_rows; }
};

}  // namespace silt::cuda
