// Block-sparse attention, where each row has its own selection of keys. A block takes one row, up to 16 query heads of
// one KV head, and a split of the selection; each of its warps gathers 16 keys at a time.
#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/runtime/tile.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_keys = 16;
constexpr int block_heads = 16;
constexpr int max_splits = 64;
constexpr float min_score = -1e30F;  // finite, so that differences are never NaN

struct SplitBuffers {
  uint16_t* queries;    // [row, head, size]
  float* accumulators;  // [row, head, split, size]
  float2* weights;      // [row, head, split]: the softmax's maximum, in base 2, and its sum
  int splits;           // for batch invariance, the op alone decides in decode

  __device__ int used(int selected) const { return min(splits, ceil_div(selected, warps * warp_keys)); }
};

// A warp's online softmax.
template <int size>
struct OnlineSoftmax {
  float accumulator[size / 8][4] = {};
  float2 weights[2] = {{min_score, 0}, {min_score, 0}};  // the total is of this lane's keys

  __device__ __forceinline__ void add(Tile<size> queries, Tile<size> keys, int present, float scale) {
    float scores[2][4] = {};
    keys.add_dot_products(scores, queries);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float new_max = weights[side].x;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * side + i % 2];
        score = result_column(i / 2, i) < present ? score * scale : -INFINITY;
        new_max = fmaxf(new_max, score);
      }
      new_max = warp_reduce<4>(new_max, Max{});
      const float rescale = fast_exp2(weights[side].x - new_max);
      weights[side] = {new_max, weights[side].y * rescale};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * side + i % 2];
        weights[side].y += score = fast_exp2(score - new_max);
      }
#pragma unroll
      for (int i = 0; i < size / 4; ++i) accumulator[i / 2][2 * side + i % 2] *= rescale;
    }
    Half2 left[4];
    to_a_fragment(left, scores, 0);
    keys.from_row(warp_keys).mma_plain(accumulator, left, 0);
  }
};

// The grid is [row, heads, split].
template <int size>
__global__ void __launch_bounds__(threads, 2)
    attend_selection(AttentionParams op, const RowData* rows, SplitBuffers parts) {
  __shared__ float2 weights[warps][block_heads];
  const int row = blockIdx.x;
  const RowData data = rows[row];
  const int blocks_each = ceil_div(op.group(), block_heads);
  const int kv_head = blockIdx.y / blocks_each;
  const int first_head = kv_head * op.group() + blockIdx.y % blocks_each * block_heads;
  const int heads = min(block_heads, (kv_head + 1) * op.group() - first_head);
  const Selection<float> attended = op.selection(row, data.position);
  begin_kernel();
  if (static_cast<int>(blockIdx.z) >= parts.used(attended.size())) return;

  const Tile<size> queries{dynamic_shared<uint16_t>()};
  const auto scratch_of = [&](int warp) { return queries.from_row(block_heads + 2 * warp_keys * warp); };
  const Tile<size> keys = scratch_of(warp_index());
  const auto locate = [&](int first) {
    return op.cached_key(data.pages, attended[min(first + lane_index() % warp_keys, attended.size() - 1)], kv_head);
  };
  const int step = parts.splits * warps * warp_keys;
  int first = (blockIdx.z * warps + warp_index()) * warp_keys;
  queries.template start_load<block_heads, threads>(parts.queries + op.out_at(row, first_head), op.size, heads,
                                                    op.size);
  const uint16_t* own_key = locate(first);
  cp_async_wait_all();
  __syncthreads();
  OnlineSoftmax<size> softmax;
  for (; first < attended.size(); first += step) {
    const int column = 8 * lane_index();
#pragma unroll
    for (int key = 0; key < warp_keys; ++key) {
      const auto* from =
          reinterpret_cast<const uint16_t*>(__shfl_sync(all_lanes, reinterpret_cast<uint64_t>(own_key), key)) +
          min(column, op.size - 8);
      if (column >= size) continue;
      cp_async(keys.at(key, column), from, column < op.size);
      cp_async(keys.at(warp_keys + key, column), from + op.keys_to_values(), column < op.size);
    }
    own_key = locate(first + step);
    cp_async_wait_all();
    __syncwarp();
    softmax.add(queries, keys, attended.size() - first, op.score_scale() * std::numbers::log2e_v<float>);
    __syncwarp();
  }

  const auto accumulator_of = [&](int warp, int head) {
    return reinterpret_cast<float*>(scratch_of(warp).data) + head * Tile<size>::stride;
  };
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int head = result_row(2 * side);
    const float total = warp_sum<4>(softmax.weights[side].y);
    if (head >= heads) continue;
    if (lane_index() % 4 == 0) weights[warp_index()][head] = {softmax.weights[side].x, total};
#pragma unroll
    for (int piece = 0; piece < size / 8; ++piece) {
      const float* two = softmax.accumulator[piece] + 2 * side;
      *reinterpret_cast<float2*>(accumulator_of(warp_index(), head) + result_column(piece, 0)) = {two[0], two[1]};
    }
  }
  __syncthreads();
  for (int head = warp_index(); head < heads; head += warps) {
    const float2 own = weights[lane_index() % warps][head];
    const float row_max = warp_reduce<warps>(own.x, Max{});
    const float rescale = fast_exp2(own.x - row_max);
    Float8 accumulator{};
    for (int warp = 0; warp < warps; ++warp)
      accumulator = accumulator + op.load(accumulator_of(warp, head)) * __shfl_sync(all_lanes, rescale, warp);
    const int64_t slot = (int64_t{row} * op.heads + first_head + head) * parts.splits + blockIdx.z;
    const float total = warp_sum<warps>(own.y * rescale);
    op.store(parts.accumulators + slot * op.size, accumulator);
    if (lane_index() == 0) parts.weights[slot] = {row_max, total};
  }
}

// The grid is [row, head], with a thread for each column.
__global__ void __launch_bounds__(max_head_size)
    merge_splits(AttentionParams op, const RowData* rows, SplitBuffers parts) {
  const int count = parts.used(op.selection(blockIdx.x, rows[blockIdx.x].position).size());
  const int64_t first = (int64_t{blockIdx.x} * op.heads + blockIdx.y) * parts.splits;
  const int column = min(static_cast<int>(threadIdx.x), op.size - 1);
  begin_kernel();
  const float gate = op.gated ? op.q[op.query_at(blockIdx.x, blockIdx.y) + op.size + column] : INFINITY;
  float row_max = min_score;
  for (int split = lane_index(); split < count; split += 32) row_max = fmaxf(row_max, parts.weights[first + split].x);
  row_max = warp_reduce(row_max, Max{});
  float total = 0;
  float accumulator = 0;
#pragma unroll 16
  for (int split = 0; split < count; ++split) {
    const float2 weight = parts.weights[first + split];
    const float rescale = fast_exp2(weight.x - row_max);
    total = fmaf(weight.y, rescale, total);
    accumulator = fmaf(parts.accumulators[(first + split) * op.size + column], rescale, accumulator);
  }
  if (column == threadIdx.x) op.out[op.out_at(blockIdx.x, blockIdx.y) + column] = accumulator / total * sigmoid(gate);
}

template <int size>
void enqueue_padded(const AttentionParams& op, const SplitBuffers& parts, Run& run) {
  const dim3 blocks(run.batch.row_count, op.kv_heads * ceil_div(op.group(), block_heads), parts.splits);
  const size_t bytes = (block_heads + 2 * warp_keys * warps) * Tile<size>::stride * sizeof(uint16_t);
  run.launch(attend_selection<size>, {blocks, threads, bytes}, op, run.batch.rows, parts);
}

}  // namespace

bool try_sparse_attention(const AttentionParams& op, Run& run) {
  const int max_selected = (op.budget + 1) * op.block_tokens - 1;
  const bool decode = run.batch.role == Role::decode;
  if (op.budget == 0 || (!decode && !run.dry_run && run.batch.max_length <= max_selected)) return false;
  const int rows = run.batch.row_count;
  const int splits = decode ? std::min(max_splits, ceil_div(max_selected, warps * warp_keys)) : 1;
  const int64_t heads = int64_t{rows} * op.heads;
  const SplitBuffers parts{run.scratch.take<uint16_t>(heads * op.size),
                           run.scratch.take<float>(heads * splits * op.size), run.scratch.take<float2>(heads * splits),
                           splits};
  prepare_heads(op, 0, parts.queries, run);
  (op.size <= 64 ? enqueue_padded<64> : op.size <= 128 ? enqueue_padded<128> : enqueue_padded<256>)(op, parts, run);
  run.launch(merge_splits, {dim3(rows, op.heads), round_up(op.size, 32)}, op, run.batch.rows, parts);
  return decode || !run.dry_run;  // prefill may take either path, so a dry run measures both
}

}  // namespace silt::cuda
