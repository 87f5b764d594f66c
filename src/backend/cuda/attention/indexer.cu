// The indexer of block-sparse attention. Its part of a KV page holds the F16 raw keys [page_tokens, head_size] and then
// the pooled block keys likewise. For precision a query is split into two F16 vectors: its rounded value and the
// remainder.
#include "backend/cuda/attention/attention.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_blocks = 32;  // whose scores a warp makes at once
constexpr int query_rows = 2 * SelectBlocks::max_heads;
constexpr int top_k_threads = 1024;
constexpr int max_scored_rows = 256;  // at once

struct Indexer {
  AttentionParams heads;  // its k is the raw keys
  const RowData* rows;
  uint16_t* queries;  // [row, query_rows, size]
  float* scores;      // [row % max_scored_rows, max_blocks]
  int max_blocks;
  int block_tokens;
  int budget;

  __device__ int blocks(const RowData& row) const { return min((row.position + 1) / block_tokens, max_blocks); }
  __device__ float* scores_of(int row) const { return scores + int64_t{row % max_scored_rows} * max_blocks; }
  __device__ uint16_t* query(int row, int index) const {
    return queries + (int64_t{row} * query_rows + index) * heads.size;
  }
  __device__ uint16_t* raw_key(const RowData& row, int at) const { return heads.cached_key(row.pages, at, 0); }
  __device__ uint16_t* block_key(const RowData& row, int at) const {
    return heads.keys_in(row.pages[at / page_tokens], 1) + at % page_tokens / block_tokens * heads.size;
  }
};

// A block takes a row, with a warp for each possible head and one for the key.
__global__ void __launch_bounds__(32 * (SelectBlocks::max_heads + 1)) prepare_index(Indexer op, const SpanData* spans) {
  __shared__ __align__(16) float scratches[SelectBlocks::max_heads + 1][max_head_size];
  const AttentionParams& heads = op.heads;
  const int row = blockIdx.x;
  const RowData data = op.rows[row];
  const SpanData span = spans[data.span];
  float* scratch = scratches[warp_index()];
  const int start = data.position + 1 - op.block_tokens;  // of the block that this row may complete
  const RopeAngles angles = heads.rope_at(
      warp_index() < SelectBlocks::max_heads ? data.rope : rope_position(span.images, span.image_count, start));
  begin_kernel();
  if (const int head = warp_index(); head < SelectBlocks::max_heads) {
    const Float8 query = head < heads.heads ? heads.prepared_query(row, head, angles, scratch) : Float8{};
    heads.store(op.query(row, head), query);
    heads.store(op.query(row, SelectBlocks::max_heads + head), query + from_half8(to_half8(query)) * -1);
    return;
  }
  heads.store(op.raw_key(data, data.position), heads.load(heads.k + heads.key_at(row, 0)));
  if ((data.position + 1) % op.block_tokens != 0) return;
  Float8 sum{};
  for (int back = op.block_tokens - 1; back >= 0 && 8 * lane_index() < heads.size; --back) {
    sum = sum + from_half8(row - back >= span.first_row
                               ? to_half8(heads.load(heads.k + heads.key_at(row - back, 0)))
                               : reinterpret_cast<const uint4*>(op.raw_key(data, data.position - back))[lane_index()]);
  }
  heads.store(op.block_key(data, start), heads.prepare(sum * (1.0F / static_cast<float>(op.block_tokens)),
                                                       heads.preparation(heads.k_norm, angles), scratch));
}

// The grid is [blocks of keys, row]. Both MMA operands take the columns in the same permuted order.
__global__ void __launch_bounds__(threads) score_blocks(Indexer op, int first_row) {
  const int row = first_row + blockIdx.y;
  const RowData data = op.rows[row];
  const int count = op.blocks(data);
  const int lane = lane_index();
  const auto fours = [&](const uint16_t* vector) { return reinterpret_cast<const uint2*>(vector) + lane % 4; };
  begin_kernel();
  if (count <= op.budget) return;
  const uint2* query = fours(op.query(row, lane / 4));
  const uint2* rest = fours(op.query(row, SelectBlocks::max_heads + lane / 4));
  for (int first = (blockIdx.x * warps + warp_index()) * warp_blocks; first < count;
       first += gridDim.x * warps * warp_blocks) {
    const uint2* keys[warp_blocks / 8];
#pragma unroll
    for (int i = 0; i < warp_blocks / 8; ++i)
      keys[i] = fours(op.block_key(data, min(first + 8 * i + lane / 4, count - 1) * op.block_tokens));
    float dots[warp_blocks / 8][4] = {};
#pragma unroll 8
    for (int at = 0; at < op.heads.size / 4; at += 4) {
      const Half2 left[4] = {query[at].x, rest[at].x, query[at].y, rest[at].y};
#pragma unroll
      for (int i = 0; i < warp_blocks / 8; ++i) {
        const uint2 key = keys[i][at];
        mma(dots[i], left, key.x, key.y);
      }
    }
#pragma unroll
    for (int i = 0; i < warp_blocks / 4; ++i) {
      float score = fmaxf(dots[i / 2][i % 2] + dots[i / 2][2 + i % 2], 0);
      for (int distance = 4; distance < 32; distance *= 2) score += __shfl_xor_sync(all_lanes, score, distance);
      const int block = first + i / 2 * 8 + 2 * lane + i % 2;
      if (lane < 4 && block < count) op.scores_of(row)[block] = fabsf(score);
    }
  }
}

// The k-th largest score, and how many of the scores that equal it are selected.
struct Threshold {
  uint32_t bits = 0;
  int ties;
};

// Radix select, a byte at a time, by the whole block. Scores are not negative, so their bits sort as they do.
__device__ Threshold radix_select(const uint32_t* scores, int count, int budget) {
  __shared__ int bins[256];
  __shared__ int2 found;
  Threshold threshold{.ties = budget};
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) bins[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 8
    for (int block = threadIdx.x; block < count; block += top_k_threads) {
      const uint32_t digit = (scores[block] ^ threshold.bits) >> shift;
      if (digit < 256) atomicAdd(bins + digit, 1);
    }
    __syncthreads();
    if (warp_index() == 0) {
      const int top = 255 - 8 * lane_index();
      int own = 0;
      for (int i = 0; i < 8; ++i) own += bins[top - i];
      int above = own;
      for (int distance = 1; distance < 32; distance *= 2) {
        const int before = __shfl_up_sync(all_lanes, above, distance);
        if (lane_index() >= distance) above += before;
      }
      above -= own;
      for (int i = 0; i < 8; above += bins[top - i++]) {
        if (above < threshold.ties && above + bins[top - i] >= threshold.ties)
          found = {top - i, threshold.ties - above};
      }
    }
    __syncthreads();
    threshold = {threshold.bits | static_cast<uint32_t>(found.x) << shift, found.y};
  }
  return threshold;
}

// A block takes a row, and in the end each warp a run of its scores.
__global__ void __launch_bounds__(top_k_threads) top_k_blocks(Indexer op, int first_row) {
  __shared__ int2 of_warp[32];  // how many are above the threshold, and how many at it
  const int row = first_row + blockIdx.x;
  const int count = op.blocks(op.rows[row]);
  float* out = op.heads.out + int64_t{row} * op.budget;
  begin_kernel();
  if (count <= op.budget) {
    for (int at = threadIdx.x; at < op.budget; at += top_k_threads) out[at] = at < count ? static_cast<float>(at) : -1;
    return;
  }
  const auto* scores = reinterpret_cast<const uint32_t*>(op.scores_of(row));
  const Threshold threshold = radix_select(scores, count, op.budget);
  const int iterations = ceil_div(count, top_k_threads);
  const auto each_iteration = [&](int2 seen, auto use) {
#pragma unroll 8
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const int block = (warp_index() * iterations + iteration) * 32 + lane_index();
      const uint32_t score = scores[min(block, count - 1)];
      const uint32_t above = __ballot_sync(all_lanes, block < count && score > threshold.bits);
      const uint32_t equal = __ballot_sync(all_lanes, block < count && score == threshold.bits);
      use(block, seen, above, equal);
      seen = {seen.x + __popc(above), seen.y + __popc(equal)};
    }
    return seen;
  };
  const int2 own = each_iteration({}, [](int, int2, uint32_t, uint32_t) {});
  if (lane_index() == 0) of_warp[warp_index()] = own;
  __syncthreads();
  const int2 other = lane_index() < warp_index() ? of_warp[lane_index()] : int2{};
  const int2 before{__reduce_add_sync(all_lanes, other.x), __reduce_add_sync(all_lanes, other.y)};
  each_iteration(before, [&](int block, int2 seen, uint32_t above, uint32_t equal) {
    const uint32_t self = 1U << lane_index();
    const int ties = seen.y + __popc(equal & (self - 1));
    if ((above & self) != 0 || ((equal & self) != 0 && ties < threshold.ties)) {
      out[seen.x + __popc(above & (self - 1)) + min(ties, threshold.ties)] = static_cast<float>(block);
    }
  });
}

}  // namespace

void enqueue(const SelectBlocks& op, Run& run) {
  const Attention like{.q = op.q,
                       .k = op.k,
                       .heads = op.heads,
                       .kv_heads = 1,
                       .head_size = op.head_size,
                       .q_norm = op.q_norm,
                       .k_norm = op.k_norm,
                       .frequencies = op.frequencies,
                       .sections = op.sections,
                       .page_offset = op.page_offset,
                       .out = op.out};
  const int rows = run.batch.row_count;
  const int max_blocks = std::max(op.context / op.block_tokens, op.budget + 1);
  const Indexer indexer{describe_attention(like, run),
                        run.batch.rows,
                        run.scratch.take<uint16_t>(int64_t{rows} * query_rows * op.head_size),
                        run.scratch.take<float>(int64_t{std::min(rows, max_scored_rows)} * max_blocks),
                        max_blocks,
                        op.block_tokens,
                        op.budget};
  run.launch(prepare_index, {dim3(rows), 32 * (SelectBlocks::max_heads + 1)}, indexer, run.batch.spans);
  for (int first = 0; first < rows; first += max_scored_rows) {
    const int count = std::min(max_scored_rows, rows - first);
    const int parallel_blocks = std::min(2 * run.device.sm_count(), ceil_div(8 * run.device.sm_count(), count));
    run.launch(score_blocks, {dim3(parallel_blocks, count), threads}, indexer, first);
    run.launch(top_k_blocks, {dim3(count), top_k_threads}, indexer, first);
  }
}

}  // namespace silt::cuda
