// Attention's backward pass, in F32 so that gradients of any size keep their precision. Scores are made again for
// squares of 32 queries and 32 keys: once by the blocks that own the queries, and once by those that own the keys.
#include "backend/cuda/attention/attention.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int side_rows = 32;
constexpr int slice_columns = 64;  // a block makes the gradient of so many columns of a head
constexpr int team = 8;            // neighbouring lanes, which share two of the block's own rows

struct Gradients {
  const float* d_out;
  float* d_q;
  float* d_k;
  float* d_v;
  float* queries;     // [row, head, size], prepared and scaled
  float* d_mixes;     // likewise: by the out before its gate
  float* means;       // [row, head]: d_out . out
  float* log_totals;  // [row, head]
};

// A slice of queries with their d_mixes, or of keys with their values.
struct Side {
  __align__(16) float scoring[side_rows][slice_columns + 4];
  __align__(16) float mixing[side_rows][slice_columns + 4];

  // read(row, column, scoring, mixing) is called for what is present.
  template <class Read>
  __device__ __forceinline__ void load(int rows, int slice, int size, Read read) {
    const int column = 8 * (threadIdx.x % team);
#pragma unroll
    for (int first = 0; first < side_rows; first += threads / team) {
      const int row = first + threadIdx.x / team;
      Eight a{};
      Eight b{};
      if (row < rows && slice * slice_columns + column < size) read(row, slice * slice_columns + column, a, b);
      store_whole_eight(scoring[row], column, slice_columns, a);
      store_whole_eight(mixing[row], column, slice_columns, b);
    }
  }

  __device__ void load_queries(const Heads& op, const Gradients& with, int first_row, int rows, int head, int slice) {
    load(rows, slice, op.size, [&](int row, int column, Eight& query, Eight& d_mix) {
      query = load_whole_eight(with.queries + op.out_at(first_row + row, head), column, op.size);
      d_mix = load_whole_eight(with.d_mixes + op.out_at(first_row + row, head), column, op.size);
    });
  }

  __device__ void load_keys(const Heads& op, uint16_t* const* pages, int position, int rows, int kv_head, int slice) {
    load(rows, slice, op.size, [&](int row, int column, Eight& key, Eight& value) {
      const uint16_t* cached = op.cached_key(pages, position + row, kv_head) + column;
      key = widen_eight(*reinterpret_cast<const uint4*>(cached));
      value = widen_eight(*reinterpret_cast<const uint4*>(cached + op.keys_to_values()));
    });
  }
};

__device__ int own_row(int i) { return threadIdx.x / team * 2 + i; }
__device__ int other_row(int j) { return threadIdx.x % team + team * j; }

// A thread's part of a square: [own row][other row].
struct Square {
  float scores[2][4] = {};
  float d_weights[2][4] = {};

  // load(slice) fills the sides. The block's own slice comes last, and stays.
  template <class Load>
  __device__ __forceinline__ Square(const Side& own, const Side& other, Load load) {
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
          scores[i][j] = dot(vector_at(own.scoring[own_row(i)] + column),
                             vector_at(other.scoring[other_row(j)] + column), scores[i][j]);
          d_weights[i][j] = dot(vector_at(own.mixing[own_row(i)] + column),
                                vector_at(other.mixing[other_row(j)] + column), d_weights[i][j]);
        }
      }
    }
  }
};

// A thread's columns of its two rows: four, and four more 32 further on.
struct Sums {
  Eight rows[2] = {};

  __device__ __forceinline__ void add(const float (&weights)[2][4],
                                      const float (&other)[side_rows][slice_columns + 4]) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll 4
      for (int lane = 0; lane < team; ++lane) {
        const float* row = other[lane + team * j] + 4 * (threadIdx.x % team);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float weight = __shfl_sync(all_lanes, weights[i][j], lane, team);
          rows[i] = {add_scaled(rows[i].low, vector_at(row), weight),
                     add_scaled(rows[i].high, vector_at(row + 32), weight)};
        }
      }
    }
  }

  __device__ void store(int i, float* head, int size) const {
    const int column = blockIdx.z * slice_columns + 4 * (threadIdx.x % team);
    if (column < size) vector_at(head + column) = rows[i].low;
    if (column + 32 < size) vector_at(head + column + 32) = rows[i].high;
  }
};

// Blocks are [half of a row tile, head, slice].
__device__ RowTile own_rows(const BatchView& batch) {
  const RowTile tile = batch.row_tiles[blockIdx.x / 2];
  const int skipped = blockIdx.x % 2 * side_rows;
  return {tile.first_row + skipped, min(side_rows, tile.rows - skipped)};
}

__global__ void __launch_bounds__(threads) differentiate_queries(Heads op, BatchView batch, Gradients with) {
  __shared__ Side own;
  __shared__ Side other;
  begin_kernel();
  const RowTile tile = own_rows(batch);
  if (tile.rows <= 0) return;
  const int head = blockIdx.y;
  const RowData first = batch.rows[tile.first_row];
  const int end = first.position + tile.rows;
  const auto slot = [&](int i) { return (tile.first_row + min(own_row(i), tile.rows - 1)) * op.heads + head; };
  const float means[2] = {with.means[slot(0)], with.means[slot(1)]};
  float largest[2] = {-1e30F, -1e30F};  // finite, since a row may see none of the first keys
  float totals[2] = {};
  Sums d_queries;
  for (int position = 0; position < end; position += side_rows) {
    Square square(own, other, [&](int slice) {
      if (position == 0 || gridDim.z > 1) own.load_queries(op, with, tile.first_row, tile.rows, head, slice);
      other.load_keys(op, first.pages, position, end - position, head / op.group(), slice);
    });
    if (own_row(0) / 8 * 8 >= tile.rows) continue;  // the whole warp has no row
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float most = largest[i];
      const int query = min(own_row(i), tile.rows - 1);
      const Selection<float> seen = op.selection(tile.first_row + query, first.position + query);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (!seen.contains(position + other_row(j))) square.scores[i][j] = -INFINITY;
        most = fmaxf(most, square.scores[i][j]);
      }
      most = warp_reduce<team>(most, Largest{});
      const float fade = __expf(largest[i] - most);
      largest[i] = most;
      totals[i] *= fade;
      d_queries.rows[i] = d_queries.rows[i] * fade;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float weight = __expf(square.scores[i][j] - most);
        totals[i] += weight;
        square.scores[i][j] = weight * (square.d_weights[i][j] - means[i]);
      }
    }
    d_queries.add(square.scores, other.scoring);
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float total = warp_sum<team>(totals[i]);
    if (own_row(i) >= tile.rows) continue;
    d_queries.rows[i] = d_queries.rows[i] * (op.score_scale() / total);
    d_queries.store(i, with.d_q + op.query_at(tile.first_row + own_row(i), head), op.size);
    if (blockIdx.z == 0 && threadIdx.x % team == 0) with.log_totals[slot(i)] = largest[i] + logf(total);
  }
}

__global__ void __launch_bounds__(threads) differentiate_keys(Heads op, BatchView batch, Gradients with) {
  __shared__ Side own;
  __shared__ Side other;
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
      Square square(own, other, [&](int slice) {
        if (!loaded) own.load_keys(op, first.pages, first.position, tile.rows, kv_head, slice);
        other.load_queries(op, with, row, end - row, head, slice);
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
          square.scores[i][j] = seen ? __expf(square.scores[i][j] - with.log_totals[slot]) : 0;
          square.d_weights[i][j] = square.scores[i][j] * (square.d_weights[i][j] - with.means[slot]);
        }
      }
      d_keys.add(square.d_weights, other.scoring);
      d_values.add(square.scores, other.mixing);
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (own_row(i) >= tile.rows) continue;
    d_keys.store(i, with.d_k + op.key_at(tile.first_row + own_row(i), kv_head), op.size);
    d_values.store(i, with.d_v + op.key_at(tile.first_row + own_row(i), kv_head), op.size);
  }
}

// Blocks are [row, heads]; a warp takes one.
__global__ void __launch_bounds__(threads) undo_gates(Heads op, const RowData* rows, Gradients with) {
  __shared__ __align__(16) float room[warps][max_head_size];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y * warps + warp_index();
  if (head >= op.heads) return;
  const int64_t at = op.out_at(row, head);
  Eight d_mix = op.load(with.d_out + at);
  Eight d_gate = d_mix * op.load(op.out + at);
  const Eight query = op.prepared_query(row, head, op.turns_at(rows[row].position), room[warp_index()]);
  const float mean = warp_sum(dot(d_gate.low + d_gate.high, float4{1, 1, 1, 1}));
  if (op.gated) {
    Eight gate = op.load(op.q + op.query_at(row, head) + op.size);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      d_mix[i] *= sigmoid(gate[i]);
      d_gate[i] *= sigmoid(-gate[i]);
    }
    op.store(with.d_q + op.query_at(row, head) + op.size, d_gate);
  }
  op.store(with.queries + at, query * op.score_scale());
  op.store(with.d_mixes + at, d_mix);
  if (lane_index() == 0) with.means[row * op.heads + head] = mean;
}

// Blocks are [row, heads and then key heads]; a warp takes one.
__global__ void __launch_bounds__(threads) undo_preparation(Heads op, const RowData* rows, Gradients with) {
  __shared__ __align__(16) float room[warps][max_head_size];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y * warps + warp_index();
  if (head >= op.heads + op.kv_heads) return;
  const bool query = head < op.heads;
  const int64_t at = query ? op.query_at(row, head) : op.key_at(row, head - op.heads);
  const HeadNorm norm = query ? op.q_norm : op.k_norm;
  float* gradient = (query ? with.d_q : with.d_k) + at;
  Eight d_x = op.rotate(op.load(gradient), op.turns_at(-rows[row].position), room[warp_index()]);
  if (norm.scale != nullptr) {
    const Eight x = op.load((query ? op.q : op.k) + at);
    const float factor = inverse_rms(warp_sum(dot(x, x)), op.size, norm.epsilon);
    d_x = d_x * op.load(norm.scale) * factor;
    d_x = d_x + x * (-warp_sum(dot(d_x, x)) * factor * factor / static_cast<float>(op.size));
  }
  op.store(gradient, d_x);
}

}  // namespace

void enqueue(const AttentionBackward& op, Run& run) {
  const Heads heads = describe_heads(op.forward, run);
  const int rows = run.batch.row_count;
  const int64_t slots = int64_t{rows} * heads.heads;
  const Gradients with{run.at(op.d_out),
                       run.at(op.d_q),
                       run.at(op.d_k),
                       run.at(op.d_v),
                       run.scratch.take<float>(slots * heads.size),
                       run.scratch.take<float>(slots * heads.size),
                       run.scratch.take<float>(slots),
                       run.scratch.take<float>(slots)};
  const int sides = 2 * run.batch.row_tile_count;
  const int slices = ceil_div(heads.size, slice_columns);
  run.launch(undo_gates, {dim3(rows, ceil_div(heads.heads, warps)), threads}, heads, run.batch.rows, with);
  run.launch(differentiate_queries, {dim3(sides, heads.heads, slices), threads}, heads, run.batch, with);
  run.launch(differentiate_keys, {dim3(sides, heads.kv_heads, slices), threads}, heads, run.batch, with);
  run.launch(undo_preparation, {dim3(rows, ceil_div(heads.heads + heads.kv_heads, warps)), threads}, heads,
             run.batch.rows, with);
}

}  // namespace silt::cuda
