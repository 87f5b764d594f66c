// Attention's backward pass, as in FlashAttention, but in F32 so that gradients of any size keep their precision.
// Scores are recomputed in tiles of 32 queries by 32 keys: once for dQ, and once for dK and dV.
#include "backend/cuda/attention/attention.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int side_rows = 32;
constexpr int slice_columns = 64;  // a block computes the gradient of this many columns of a head
constexpr int lane_group = 8;      // neighbouring lanes, which share two of the block's own rows

struct Gradients {
  const float* d_out;
  float* d_q;
  float* d_k;
  float* d_v;
  float* queries;       // [row, head, size], prepared and scaled
  float* d_ungated;     // likewise: the gradient of the output before its gate
  float* means;         // [row, head]: d_out . out
  float* log_sum_exps;  // [row, head]
};

// A slice of queries with their output gradients, or of keys with their values.
struct TileOperands {
  __align__(16) float qk[side_rows][slice_columns + 4];
  __align__(16) float pv[side_rows][slice_columns + 4];

  // read(row, column, qk, pv) is called for the elements that exist.
  template <class Read>
  __device__ __forceinline__ void load(int rows, int slice, int size, Read read) {
    const int column = 8 * (threadIdx.x % lane_group);
#pragma unroll
    for (int first = 0; first < side_rows; first += threads / lane_group) {
      const int row = first + threadIdx.x / lane_group;
      Float8 a{};
      Float8 b{};
      if (row < rows && slice * slice_columns + column < size) read(row, slice * slice_columns + column, a, b);
      store_aligned_float8(qk[row], column, slice_columns, a);
      store_aligned_float8(pv[row], column, slice_columns, b);
    }
  }

  __device__ void load_queries(const AttentionParams& op, const Gradients& grads, int first_row, int rows, int head,
                               int slice) {
    load(rows, slice, op.size, [&](int row, int column, Float8& query, Float8& d_head) {
      query = load_aligned_float8(grads.queries + op.out_at(first_row + row, head), column, op.size);
      d_head = load_aligned_float8(grads.d_ungated + op.out_at(first_row + row, head), column, op.size);
    });
  }

  __device__ void load_keys(const AttentionParams& op, uint16_t* const* pages, int position, int rows, int kv_head,
                            int slice) {
    load(rows, slice, op.size, [&](int row, int column, Float8& key, Float8& value) {
      const uint16_t* cached = op.cached_key(pages, position + row, kv_head);
      key = op.read_cached(cached, position + row, column);
      value = op.read_cached(cached + op.keys_to_values(), position + row, column);
    });
  }
};

__device__ int own_row(int i) { return threadIdx.x / lane_group * 2 + i; }
__device__ int other_row(int j) { return threadIdx.x % lane_group + lane_group * j; }

// A thread's part of a tile of scores: [own row][other row].
struct ScoreTile {
  float scores[2][4] = {};
  float d_weights[2][4] = {};

  // load(slice) fills both operands. The block's own slice comes last, and stays in shared memory.
  template <class Load>
  __device__ __forceinline__ ScoreTile(const TileOperands& own, const TileOperands& other, Load load) {
    for (int turn = 1; turn <= static_cast<int>(gridDim.z); ++turn) {
      __syncthreads();
      load((blockIdx.z + turn) % gridDim.z);
      __syncthreads();
#pragma unroll 2
      for (int column = 0; column < slice_columns; column += 4) {
#pragma unroll
        for (int k = 0; k < 8; ++k) {
          const int i = k / 4;
          const int j = k % 4;
          scores[i][j] =
              dot(vector_at(own.qk[own_row(i)] + column), vector_at(other.qk[other_row(j)] + column), scores[i][j]);
          d_weights[i][j] =
              dot(vector_at(own.pv[own_row(i)] + column), vector_at(other.pv[other_row(j)] + column), d_weights[i][j]);
        }
      }
    }
  }
};

// A thread's columns of its two rows: four, and four more 32 further on.
struct Sums {
  Float8 rows[2] = {};

  __device__ __forceinline__ void add(const float (&weights)[2][4],
                                      const float (&other)[side_rows][slice_columns + 4]) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll 4
      for (int lane = 0; lane < lane_group; ++lane) {
        const float* row = other[lane + lane_group * j] + 4 * (threadIdx.x % lane_group);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float weight = __shfl_sync(all_lanes, weights[i][j], lane, lane_group);
          rows[i] = {add_scaled(rows[i].low, vector_at(row), weight),
                     add_scaled(rows[i].high, vector_at(row + 32), weight)};
        }
      }
    }
  }

  __device__ void store(int i, float* head, int size) const {
    const int column = blockIdx.z * slice_columns + 4 * (threadIdx.x % lane_group);
    if (column < size) vector_at(head + column) = rows[i].low;
    if (column + 32 < size) vector_at(head + column + 32) = rows[i].high;
  }
};

// The grid is [half of a row tile, head, slice].
__device__ RowTile own_rows(const BatchView& batch) {
  const RowTile tile = batch.row_tiles[blockIdx.x / 2];
  const int skipped = blockIdx.x % 2 * side_rows;
  return {tile.first_row + skipped, min(side_rows, tile.rows - skipped)};
}

__global__ void __launch_bounds__(threads) queries_backward(AttentionParams op, BatchView batch, Gradients grads) {
  __shared__ TileOperands own;
  __shared__ TileOperands other;
  begin_kernel();
  const RowTile tile = own_rows(batch);
  if (tile.rows <= 0) return;
  const int head = blockIdx.y;
  const RowData first = batch.rows[tile.first_row];
  const int end = first.position + tile.rows;
  const auto slot = [&](int i) { return (tile.first_row + min(own_row(i), tile.rows - 1)) * op.heads + head; };
  const float means[2] = {grads.means[slot(0)], grads.means[slot(1)]};
  float row_max[2] = {-1e30F, -1e30F};  // finite, since a row may see none of the first keys
  float row_sums[2] = {};
  Sums d_queries;
  for (int position = 0; position < end; position += side_rows) {
    ScoreTile score_tile(own, other, [&](int slice) {
      if (position == 0 || gridDim.z > 1) own.load_queries(op, grads, tile.first_row, tile.rows, head, slice);
      other.load_keys(op, first.pages, position, end - position, head / op.group(), slice);
    });
    if (own_row(0) / 8 * 8 >= tile.rows) continue;  // the whole warp has no row
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float new_max = row_max[i];
      const int query = min(own_row(i), tile.rows - 1);
      const Selection<float> seen = op.selection(tile.first_row + query, first.position + query);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (!seen.contains(position + other_row(j))) score_tile.scores[i][j] = -INFINITY;
        new_max = fmaxf(new_max, score_tile.scores[i][j]);
      }
      new_max = warp_reduce<lane_group>(new_max, Max{});
      const float rescale = __expf(row_max[i] - new_max);
      row_max[i] = new_max;
      row_sums[i] *= rescale;
      d_queries.rows[i] = d_queries.rows[i] * rescale;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = __expf(score_tile.scores[i][j] - new_max);
        row_sums[i] += weight;
        score_tile.scores[i][j] = weight * (score_tile.d_weights[i][j] - means[i]);
      }
    }
    d_queries.add(score_tile.scores, other.qk);
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float total = warp_sum<lane_group>(row_sums[i]);
    if (own_row(i) >= tile.rows) continue;
    d_queries.rows[i] = d_queries.rows[i] * (op.score_scale() / total);
    d_queries.store(i, grads.d_q + op.query_at(tile.first_row + own_row(i), head), op.size);
    if (blockIdx.z == 0 && threadIdx.x % lane_group == 0) grads.log_sum_exps[slot(i)] = row_max[i] + logf(total);
  }
}

__global__ void __launch_bounds__(threads) keys_values_backward(AttentionParams op, BatchView batch, Gradients grads) {
  __shared__ TileOperands own;
  __shared__ TileOperands other;
  begin_kernel();
  const RowTile tile = own_rows(batch);
  if (tile.rows <= 0) return;
  const int kv_head = blockIdx.y;
  const RowData first = batch.rows[tile.first_row];
  const int end = batch.spans[first.span].first_row + batch.spans[first.span].rows;
  bool loaded = false;
  Sums d_keys;
  Sums d_values;
  for (int head = kv_head * op.group(); head < (kv_head + 1) * op.group(); ++head) {
    for (int row = tile.first_row; row < end; row += side_rows) {
      ScoreTile score_tile(own, other, [&](int slice) {
        if (!loaded) own.load_keys(op, first.pages, first.position, tile.rows, kv_head, slice);
        other.load_queries(op, grads, row, end - row, head, slice);
        loaded = gridDim.z == 1;
      });
      if (own_row(0) / 8 * 8 >= tile.rows) continue;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int query = row + other_row(j);
        const int slot = min(query, end - 1) * op.heads + head;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const bool seen =
              query < end &&
              op.selection(query, first.position + query - tile.first_row).contains(first.position + own_row(i));
          score_tile.scores[i][j] = seen ? __expf(score_tile.scores[i][j] - grads.log_sum_exps[slot]) : 0;
          score_tile.d_weights[i][j] = score_tile.scores[i][j] * (score_tile.d_weights[i][j] - grads.means[slot]);
        }
      }
      d_keys.add(score_tile.d_weights, other.qk);
      d_values.add(score_tile.scores, other.pv);
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (own_row(i) >= tile.rows) continue;
    d_keys.store(i, grads.d_k + op.key_at(tile.first_row + own_row(i), kv_head), op.size);
    d_values.store(i, grads.d_v + op.key_at(tile.first_row + own_row(i), kv_head), op.size);
  }
}

// The grid is [row, heads]; a warp takes one.
__global__ void __launch_bounds__(threads)
    output_gate_backward(AttentionParams op, const RowData* rows, Gradients grads) {
  __shared__ __align__(16) float scratch[warps][max_head_size];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y * warps + warp_index();
  if (head >= op.heads) return;
  const int64_t at = op.out_at(row, head);
  Float8 d_head = op.load(grads.d_out + at);
  Float8 d_gate = d_head * op.load(op.out + at);
  const Float8 query = op.prepared_query(row, head, op.rope_at(rows[row].rope), scratch[warp_index()]);
  const float mean = warp_sum(dot(d_gate.low + d_gate.high, float4{1, 1, 1, 1}));
  if (op.gated) {
    Float8 gate = op.load(op.q + op.query_at(row, head) + op.size);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      d_head[i] *= sigmoid(gate[i]);
      d_gate[i] *= sigmoid(-gate[i]);
    }
    op.store(grads.d_q + op.query_at(row, head) + op.size, d_gate);
  }
  op.store(grads.queries + at, query * op.score_scale());
  op.store(grads.d_ungated + at, d_head);
  if (lane_index() == 0) grads.means[row * op.heads + head] = mean;
}

// The grid is [row, query heads and then KV heads]; a warp takes one head.
__global__ void __launch_bounds__(threads)
    rope_and_norm_backward(AttentionParams op, const RowData* rows, Gradients grads) {
  __shared__ __align__(16) float scratch[warps][max_head_size];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y * warps + warp_index();
  if (head >= op.heads + op.kv_heads) return;
  const bool query = head < op.heads;
  const int64_t at = query ? op.query_at(row, head) : op.key_at(row, head - op.heads);
  const HeadNorm norm = query ? op.q_norm : op.k_norm;
  float* gradient = (query ? grads.d_q : grads.d_k) + at;
  Float8 d_x = op.rotate(op.load(gradient), op.rope_at(-rows[row].rope), scratch[warp_index()]);
  if (norm.scale != nullptr) {
    const Float8 x = op.load((query ? op.q : op.k) + at);
    const float factor = inverse_rms(warp_sum(dot(x, x)), op.size, norm.epsilon);
    d_x = d_x * op.load(norm.scale) * factor;
    d_x = d_x + x * (-warp_sum(dot(d_x, x)) * factor * factor / static_cast<float>(op.size));
  }
  op.store(gradient, d_x);
}

}  // namespace

void enqueue(const AttentionBackward& op, Run& run) {
  const AttentionParams heads = describe_attention(op.forward, run);
  const int rows = run.batch.row_count;
  const int64_t slots = int64_t{rows} * heads.heads;
  const Gradients grads{run.at(op.d_out),
                        run.at(op.d_q),
                        run.at(op.d_k),
                        run.at(op.d_v),
                        run.scratch.take<float>(slots * heads.size),
                        run.scratch.take<float>(slots * heads.size),
                        run.scratch.take<float>(slots),
                        run.scratch.take<float>(slots)};
  const int sides = 2 * run.batch.row_tile_count;
  const int slices = ceil_div(heads.size, slice_columns);
  run.launch(output_gate_backward, {dim3(rows, ceil_div(heads.heads, warps)), threads}, heads, run.batch.rows, grads);
  run.launch(queries_backward, {dim3(sides, heads.heads, slices), threads}, heads, run.batch, grads);
  run.launch(keys_values_backward, {dim3(sides, heads.kv_heads, slices), threads}, heads, run.batch, grads);
  run.launch(rope_and_norm_backward, {dim3(rows, ceil_div(heads.heads + heads.kv_heads, warps)), threads}, heads,
             run.batch.rows, grads);
}

}  // namespace silt::cuda
