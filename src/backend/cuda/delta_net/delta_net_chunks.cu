// The chunkwise parallel form of Gated DeltaNet (WY representation), for prefill, in chunks of 32 rows on the tensor
// cores. With G the cumulative sum of a chunk's log decays and S the state before the chunk:
//
//   D(i, j) = exp(G[i] - G[j])
//   A(i, j) = beta[i] * k[i] . k[j] * D(i, j) for j < i     M(i, j) = q[i] . k[j] * D(i, j) for j <= i
//   T = inverse(I + A) * diag(beta)                         W = T * (V - diag(exp(G)) * K * S)
//   O = diag(exp(G)) * Q * S + M * W                        S' = exp(G[last]) * S + K' * diag(D(last, .)) * W
//
// T and M need no state, so all chunks compute them in parallel. Operands are F16; the state and all sums are F32.
#include "backend/cuda/delta_net/delta_net.cuh"
#include "backend/cuda/runtime/tile.cuh"

namespace silt::cuda {
namespace {

constexpr int chunk_rows = delta_chunk_rows;
constexpr int solving_threads = 64;
constexpr int scanning_threads = 128;
constexpr int block_values = scanning_threads / 32 * 16;
constexpr int stages = 3;

using Vectors = Tile<max_vector_size>;
using Solutions = Tile<2 * chunk_rows>;

// For a row and a value head. In shared memory it is a row of Solutions, with the decays in the padding.
struct __align__(16) Solution {
  uint16_t t[chunk_rows];
  uint16_t m[chunk_rows];
  float decay_from_start;
  float decay_to_end;
  float chunk_decay;
};
static_assert(sizeof(Solution) == Solutions::stride * sizeof(uint16_t));

// The grid is [half of a row tile, value head]. The first warp makes T, and the second M.
__global__ void __launch_bounds__(solving_threads)
    solve_chunks(DeltaNetParams op, const RowTile* tiles, const uint16_t* mixed, Solution* solutions) {
  __shared__ __align__(16) uint16_t vectors[2 * chunk_rows * Vectors::stride];
  __shared__ __align__(16) float matrices[2][chunk_rows][chunk_rows + 4];
  const RowTile tile = tiles[blockIdx.x / 2];
  const int first_row = tile.first_row + blockIdx.x % 2 * chunk_rows;
  const int rows = min(chunk_rows, tile.first_row + tile.rows - first_row);
  const int head = blockIdx.y;
  const int lane = lane_index();
  begin_kernel();
  if (rows <= 0) return;
  const Vectors keys{vectors};
  const uint16_t* from = mixed + int64_t{first_row} * op.channels();
  keys.start_load<chunk_rows, solving_threads>(from + op.key_channel(head), op.channels(), rows, op.key_size);
  keys.from_row(chunk_rows)
      .start_load<chunk_rows, solving_threads>(from + op.query_channel(head), op.channels(), rows, op.key_size);
  const float beta = lane < rows ? op.beta(first_row + lane, head) : 0;
  const float sum = warp_inclusive_scan(lane < rows ? op.log_decay(first_row + lane, head) : 0);
  cp_async_wait_all();
  __syncthreads();

  const bool inverts = warp_index() == 0;
  auto& matrix = matrices[warp_index()];
  for (int first = 0; first < chunk_rows; first += 16) {
    float products[chunk_rows / 8][4] = {};
    keys.add_dot_products(products, keys.from_row(warp_index() * chunk_rows + first));
#pragma unroll
    for (int index = 0; index < chunk_rows / 2; ++index) {
      const int i = first + result_row(index % 4);
      const int j = result_column(index / 4, index % 4);
      const float alpha = __expf(__shfl_sync(all_lanes, sum, i) - __shfl_sync(all_lanes, sum, j));
      const float factor = __shfl_sync(all_lanes, inverts ? beta : 1, i);
      matrix[i][j] = j <= i ? products[index / 4][index % 4] * alpha * factor : 0;
    }
  }
  __syncwarp();

  Solution* out = solutions + op.gate_at(first_row, head);
  if (inverts) {
    float column[chunk_rows];  // by forward substitution
#pragma unroll
    for (int i = 0; i < chunk_rows; ++i) {
      column[i] = i == lane ? beta : 0;
#pragma unroll
      for (int j = 0; j < i; ++j) column[i] = fmaf(-matrix[i][j], column[j], column[i]);
      if (i < rows) out[i * op.value_heads].t[lane] = to_half(column[i]);
    }
    return;
  }
  for (int i = 0; i < rows; ++i) out[i * op.value_heads].m[lane] = to_half(matrix[i][lane]);
  const float whole = __shfl_sync(all_lanes, sum, chunk_rows - 1);
  if (lane >= rows) return;
  Solution& own = out[lane * op.value_heads];
  own.decay_from_start = __expf(sum);
  own.decay_to_end = __expf(whole - sum);
  own.chunk_decay = __expf(whole);
}

// A chunk's operands in shared memory.
struct Stage {
  static constexpr int halves = chunk_rows * (2 * Vectors::stride + Solutions::stride + Tile<block_values>::stride);

  Vectors keys;
  Vectors queries;
  Solutions solutions;
  Tile<block_values> values;

  __device__ explicit Stage(int chunk)
      : keys{dynamic_shared<uint16_t>() + chunk % stages * halves},
        queries{keys.at(chunk_rows)},
        solutions{queries.at(chunk_rows)},
        values{solutions.at(chunk_rows)} {}

  __device__ const Solution& solution(int row) const { return *reinterpret_cast<const Solution*>(solutions.at(row)); }
};

// A warp's 16 columns of every matrix, transposed, so that each result is the A operand of the next MMA.
struct Columns {
  float state[max_vector_size / 8][4];

  // Calls the function with each element of the state that exists, and its place in the stored matrix.
  template <class Function>
  __device__ __forceinline__ void for_elements(const DeltaNetParams& op, int first_value, Function function) {
#pragma unroll
    for (int piece = 0; piece < max_vector_size / 8; ++piece) {
      if (8 * piece >= op.key_size) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        function(state[piece][i], (first_value + result_row(i)) * op.key_size + result_column(piece, i));
      }
    }
  }

  __device__ __forceinline__ void advance(const Stage& stage, float (&outputs)[chunk_rows / 8][4]) {
    Half2 left[4];
    float errors[chunk_rows / 8][4] = {};
#pragma unroll
    for (int key = 0; key < max_vector_size; key += 16) {
      to_a_fragment(left, state, key);
      stage.keys.mma_transposed(errors, left, key);
      stage.queries.mma_transposed(outputs, left, key);
    }
#pragma unroll
    for (int i = 0; i < chunk_rows / 2; ++i) {
      const int row = result_column(i / 4, i % 4);
      const float alpha = stage.solution(row).decay_from_start;
      const float value = from_half(*stage.values.at(row, 16 * warp_index() + result_row(i % 4)));
      errors[i / 4][i % 4] = fmaf(-alpha, errors[i / 4][i % 4], value);
      outputs[i / 4][i % 4] *= alpha;
    }
    float writes[chunk_rows / 8][4] = {};
#pragma unroll
    for (int row = 0; row < chunk_rows; row += 16) {
      to_a_fragment(left, errors, row);
      stage.solutions.mma_transposed(writes, left, row);
    }
#pragma unroll
    for (int row = 0; row < chunk_rows; row += 16) {
      to_a_fragment(left, writes, row);
      stage.solutions.mma_transposed(outputs, left, chunk_rows + row);
    }
    const float alpha = stage.solution(0).chunk_decay;
#pragma unroll
    for (int i = 0; i < max_vector_size / 2; ++i) state[i / 4][i % 4] *= alpha;
#pragma unroll
    for (int i = 0; i < chunk_rows / 2; ++i)
      writes[i / 4][i % 4] *= stage.solution(result_column(i / 4, i % 4)).decay_to_end;
#pragma unroll
    for (int row = 0; row < chunk_rows; row += 16) {
      to_a_fragment(left, writes, row);
      stage.keys.mma_plain(state, left, row);
    }
  }
};

// The grid is [span, value head, 64 values]. Writes the outputs before their norm.
__global__ void __launch_bounds__(scanning_threads)
    scan_chunks(DeltaNetParams op, const SpanData* spans, const uint16_t* mixed, const Solution* solutions) {
  const SpanData span = spans[blockIdx.x];
  const int head = blockIdx.y;
  const int block_first = blockIdx.z * block_values;
  const int first_value = block_first + 16 * warp_index();
  const bool idle = first_value >= op.value_size;
  const int key_channel = op.key_channel(head);
  const int query_channel = op.query_channel(head);
  const auto start_load = [&](int chunk) {
    const int first_row = span.first_row + chunk * chunk_rows;
    const int rows = span.rows - chunk * chunk_rows;
    if (rows > 0) {
      const Stage stage(chunk);
      const uint16_t* from = mixed + int64_t{first_row} * op.channels();
      stage.keys.start_load<chunk_rows, scanning_threads>(from + key_channel, op.channels(), rows, op.key_size);
      stage.queries.start_load<chunk_rows, scanning_threads>(from + query_channel, op.channels(), rows, op.key_size);
      stage.values.start_load<chunk_rows, scanning_threads>(from + op.value_channel(head) + block_first, op.channels(),
                                                            rows, op.value_size - block_first);
      const Solution* solved = solutions + op.gate_at(first_row, head);
      stage.solutions.start_load<chunk_rows, scanning_threads>(solved->t, op.value_heads * Solutions::stride, rows,
                                                               2 * chunk_rows);
      if (const int row = threadIdx.x; row < chunk_rows) {
        cp_async(stage.solutions.at(row, 2 * chunk_rows),
                 &solved[min(row, rows - 1) * op.value_heads].decay_from_start);
      }
    }
    cp_async_commit();
  };

  Columns columns{};
  if (!idle && span.state_in != nullptr) {
    columns.for_elements(op, first_value, [&](float& x, int at) { x = span.state_in[op.matrix_at(head) + at]; });
  }
  begin_kernel();
  for (int chunk = 0; chunk < stages - 1; ++chunk) start_load(chunk);
  for (int chunk = 0; chunk * chunk_rows < span.rows; ++chunk) {
    cp_async_wait<stages - 2>();
    __syncthreads();
    start_load(chunk + stages - 1);
    if (idle) continue;
    float outputs[chunk_rows / 8][4] = {};
    columns.advance(Stage(chunk), outputs);
    float* out = op.out + op.out_at(span.first_row + chunk * chunk_rows, head) + first_value;
#pragma unroll
    for (int i = 0; i < chunk_rows / 2; ++i) {
      const int row = result_column(i / 4, i % 4);
      if (chunk * chunk_rows + row >= span.rows) continue;
      out[row * op.value_heads * op.value_size + result_row(i % 4)] = outputs[i / 4][i % 4];
    }
  }
  if (!idle && span.state_out != nullptr) {
    columns.for_elements(op, first_value, [&](float& x, int at) { span.state_out[op.matrix_at(head) + at] = x; });
  }
}

}  // namespace

void enqueue_chunks(const DeltaNetParams& op, Run& run) {
  const BatchView& batch = run.batch;
  const int row_heads = batch.row_count * op.value_heads;
  auto* mixed = run.scratch.take<uint16_t>(int64_t{batch.row_count} * op.channels());
  auto* solutions = run.scratch.take<Solution>(row_heads);
  run.launch(mix_channels<uint16_t>, convolving_shape(op, run), op, batch, mixed);
  run.launch(solve_chunks, {dim3(2 * batch.row_tile_count, op.value_heads), solving_threads}, op, batch.row_tiles,
             mixed, solutions);
  const dim3 blocks(batch.prefill_spans(), op.value_heads, ceil_div(op.value_size, block_values));
  run.launch(scan_chunks, {blocks, scanning_threads, stages * Stage::halves * sizeof(uint16_t)}, op,
             batch.spans + batch.decode_spans, mixed, solutions);
}

}  // namespace silt::cuda
