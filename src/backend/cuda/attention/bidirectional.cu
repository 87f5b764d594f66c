// FlashAttention within spans, without a mask or a KV cache. A block takes a tile of rows and one head, and each warp
// 16 of the rows. Heads are padded to 32, 64, 80 or 128.
#include <numbers>

#include "backend/cuda/attention/online_softmax.cuh"
#include "backend/cuda/attention/warpgroup_attention.cuh"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warp_queries = 16;
constexpr int tile_keys = 64;

// Queries, keys and values, each [row, head, size].
template <class Element>
struct Heads {
  Element* q;
  Element* k;
  Element* v;
};

// Applies RoPE and converts to F16. A block takes a row, and a thread a rotary pair at a time.
__global__ void __launch_bounds__(threads)
    prepare_spans(Heads<const float> from, const float* rotations, int heads, int size, Heads<uint16_t> to) {
  begin_kernel();
  const int pairs = size / 2;
  const int64_t row = blockIdx.x;
  for (int index = threadIdx.x; index < heads * pairs; index += threads) {
    const int pair = index % pairs;
    const int64_t at = (row * heads + index / pairs) * size + pair;
    const auto convert = [&](const float* x, uint16_t* out, float cosine, float sine) {
      const float first = x[at];
      const float second = x[at + pairs];
      out[at] = to_half(first * cosine - second * sine);
      out[at + pairs] = to_half(second * cosine + first * sine);
    };
    const float cosine = rotations != nullptr ? rotations[row * size + pair] : 1;
    const float sine = rotations != nullptr ? rotations[row * size + pairs + pair] : 0;
    convert(from.q, to.q, cosine, sine);
    convert(from.k, to.k, cosine, sine);
    convert(from.v, to.v, 1, 0);
  }
}

// The grid is [tile, head]. Software pipeline: V loads during Q K^T, and the next K during P V.
template <int padded>
__global__ void __launch_bounds__(threads) flash_spans(Heads<uint16_t> from, BatchView batch, int size, float* out) {
  const RowTile tile = batch.row_tiles[blockIdx.x];
  const SpanData span = batch.spans[batch.rows[tile.first_row].span];
  const int stride = gridDim.y * size;
  const int first_query = warp_index() * warp_queries;
  const bool idle = first_query >= tile.rows;
  const float scale = rsqrtf(static_cast<float>(size)) * std::numbers::log2e_v<float>;
  const Tile<padded> queries{dynamic_shared<uint16_t>()};
  const Tile<padded> keys = queries.from_row(RowTile::max_rows);
  const Tile<padded> values = keys.from_row(tile_keys);
  const auto offset = [&](int row) { return int64_t{row} * stride + blockIdx.y * size; };
  const auto start_load = [&](Tile<padded> to, const uint16_t* all, int key) {
    to.template start_load<tile_keys, threads>(all + offset(span.first_row + key), stride, span.rows - key, size);
  };
  begin_kernel();
  queries.template start_load<RowTile::max_rows, threads>(from.q + offset(tile.first_row), stride, tile.rows, size);
  start_load(keys, from.k, 0);
  OnlineSoftmax<padded> softmax;
  for (int key = 0; key < span.rows; key += tile_keys) {
    cp_async_wait_all();
    __syncthreads();
    start_load(values, from.v, key);
    float scores[tile_keys / 8][4] = {};
    if (!idle) {
      keys.add_dot_products(scores, queries.from_row(first_query));
      softmax.update(scores, scale, span.rows - key, 0);
    }
    cp_async_wait_all();
    __syncthreads();
    if (key + tile_keys < span.rows) start_load(keys, from.k, key + tile_keys);
    if (idle) continue;
#pragma unroll
    for (int part = 0; part < tile_keys; part += 16) {
      Half2 weights[4];
      to_a_fragment(weights, scores, part);
      values.mma_plain(softmax.accumulator, weights, part);
    }
  }
  softmax.store(out + offset(tile.first_row + first_query), stride, tile.rows - first_query, size);
}

template <int padded>
void enqueue_padded(const BidirectionalAttention& op, Heads<uint16_t> halves, Run& run) {
  constexpr size_t shared_bytes = (RowTile::max_rows + 2 * tile_keys) * Tile<padded>::stride * sizeof(uint16_t);
  run.launch(flash_spans<padded>, {dim3(run.batch.row_tile_count, op.heads), threads, shared_bytes}, halves, run.batch,
             op.head_size, run.at(op.out));
}

}  // namespace

// A dry run has no spans. It takes the first branch, which needs more memory.
void enqueue(const BidirectionalAttention& op, Run& run) {
  if (run.device.has_wgmma() && run.batch.span_count <= 1 && op.head_size > 32 && op.head_size <= 80) {
    const warpgroup_attention::Problem problem{run.at(op.q),   run.at(op.k),   run.at(op.v), run.at(op.rotations),
                                               run.at(op.out), run.rows(op.q), op.heads,     op.head_size};
    return op.head_size <= 64 ? warpgroup_attention::enqueue_padded<64>(problem, run)
                              : warpgroup_attention::enqueue_padded<80>(problem, run);
  }
  const auto take = [&] { return run.scratch.take<uint16_t>(int64_t{run.rows(op.q)} * run.width(op.q)); };
  const Heads<uint16_t> halves{take(), take(), take()};
  run.launch(prepare_spans, {dim3(run.rows(op.q)), threads}, {run.at(op.q), run.at(op.k), run.at(op.v)},
             run.at(op.rotations), op.heads, op.head_size, halves);
  const auto padded = op.head_size <= 32   ? enqueue_padded<32>
                      : op.head_size <= 64 ? enqueue_padded<64>
                      : op.head_size <= 80 ? enqueue_padded<80>
                                           : enqueue_padded<128>;
  padded(op, halves, run);
}

}  // namespace silt::cuda
