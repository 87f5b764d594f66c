// Hyper-connections, and the n-gram embedding that is added to their streams.
#include "backend/cuda/matmul/direct_block.cuh"
#include "backend/cuda/ops/streams.h"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / 32;
constexpr int stream_threads = 512;
constexpr int gated_rows = 8;  // in a block of gate_and_read

// For a grid of [row, stream]: loops over a thread's float4s of the block's stream.
template <class Body>
__device__ __forceinline__ void each_four(int width, Body body) {
  const int64_t start = (int64_t{blockIdx.x} * gridDim.y + blockIdx.y) * width;
#pragma unroll 4
  for (int column = 4 * threadIdx.x; column < width; column += 4 * stream_threads) body(start + column, column);
}

__device__ int stream_slot() { return blockIdx.x * gridDim.y + blockIdx.y; }

// A warp takes a chunk at a time, as in a chain. The register limit lets this kernel overlap with a chain kernel.
__global__ void __maxnreg__(48) write_and_normalize(StreamWrite op) {
  release_next_kernel();
  const float* scale = op.scale + blockIdx.y * op.width;
  if (op.normed != nullptr && warp_index() == 0) warp_prefetch(scale, op.width * sizeof(float));
  await_inputs();
  const int64_t start = int64_t{stream_slot()} * op.width;
  const float strength = op.gates != nullptr ? op.gain * sigmoid(op.gates[stream_slot()]) : 1;
  const auto each_chunk = [&](auto use) {
    for (int chunk = warp_index(); chunk < op.stream().chunks(); chunk += stream_threads / 32) {
      const int column = chunk * chunk_columns + 8 * lane_index();
      const Float8 x = load_aligned_float8(op.x + start, column, op.x != nullptr ? op.width : 0);
      const Float8 y =
          load_aligned_float8(op.y + int64_t{blockIdx.x} * op.width, column, op.y != nullptr ? op.width : 0);
      // A chain gates a single stream in a matmul's epilogue, which rounds the product.
      use(chunk, column,
          op.streams == 1 ? x + Float8{rounded_product(y.low, strength), rounded_product(y.high, strength)}
                          : add_scaled(x, y, strength));
    }
  };
  each_chunk([&](int chunk, int column, const Float8& x) {
    if (op.out != nullptr) store_aligned_float8(op.out + start, column, op.width, x);
    const float squares = warp_sum(dot(x, x));
    if (lane_index() == 0) dynamic_shared<float>()[chunk] = squares;
  });
  if (op.normed == nullptr) return;
  __syncthreads();
  const float factor = norm_factor(op.stream(), dynamic_shared<float>(), 0);
  each_chunk([&](int /*chunk*/, int column, const Float8& x) {
    store_aligned_float8(op.normed + start, column, op.width,
                         x * factor * load_aligned_float8(scale, column, op.width));
  });
}

__global__ void __launch_bounds__(stream_threads)
    stream_norm_backward(const float* x, const float* scale, float epsilon, int width, const float* d_out, float* d_x) {
  begin_kernel();
  const auto d_scaled = [&](int64_t at, int column) {
    return vector_at(d_out + at) * vector_at(scale + blockIdx.y * width + column);
  };
  float squares = 0;
  float projection = 0;
  each_four(width, [&](int64_t at, int column) {
    squares = dot(vector_at(x + at), vector_at(x + at), squares);
    projection = dot(d_scaled(at, column), vector_at(x + at), projection);
  });
  const float factor = inverse_rms(block_reduce(squares, Sum{}), width, epsilon);
  projection = block_reduce(projection, Sum{}) * factor * factor / static_cast<float>(width);
  each_four(width, [&](int64_t at, int column) {
    vector_at(d_x + at) = add_scaled(d_scaled(at, column), vector_at(x + at), -projection) * factor;
  });
}

// With d_out, the gradient instead.
__global__ void __launch_bounds__(threads) apply_silu(const float* x, const float* d_out, float* out, int64_t count) {
  begin_kernel();
  const int64_t at = int64_t{blockIdx.x} * threads + threadIdx.x;
  if (at < count) out[at] = d_out == nullptr ? silu(x[at]) : silu_derivative(x[at]) * d_out[at];
}

// The grid is [row, columns].
__global__ void __launch_bounds__(threads)
    read_streams(const float* x, const float* gates, int streams, int width, float* out) {
  begin_kernel();
  const int column = 4 * (blockIdx.y * threads + threadIdx.x);
  if (column >= width) return;
  float4 sum{};
  for (int stream = 0; stream < streams; ++stream) {
    const int64_t at = (int64_t{blockIdx.x} * streams + stream) * width + column;
    sum = sum + each(vector_at(gates + at), sigmoid) * vector_at(x + at);
  }
  vector_at(out + int64_t{blockIdx.x} * width + column) = sum;
}

// A whole fused ReadStreams. The grid is [tile of the output's columns, group of rows]; a block takes that tile of
// every stream.
__global__ void __launch_bounds__(threads, 3)
    gate_and_read(Input low, const __grid_constant__ Matrix matrix, const float* x, int streams, float* out) {
  release_next_kernel();
  const int first_row = blockIdx.y * gated_rows;
  const int rows = min(gated_rows, low.rows - first_row);
  const int chunks = matrix.chunks;
  const int width = gridDim.x * tile_rows;
  const auto tile_of = [&](int stream) { return stream * gridDim.x + blockIdx.x; };
  if (warp_index() < streams) prefetch_packed_blocks(matrix, tile_of(warp_index()), 0, chunks);
  await_inputs();

  const int row = threadIdx.x / tile_rows;
  const int column = blockIdx.x * tile_rows + threadIdx.x % tile_rows;
  float own[max_streams];
#pragma unroll
  for (int stream = 0; stream < max_streams; ++stream) {
    own[stream] = row < rows && stream < streams ? x[((first_row + row) * streams + stream) * width + column] : 0;
  }
  const SharedOperand operand(rows, chunks);
  for (int part = warps - 1 - warp_index(); part < rows * chunks; part += warps) {
    const Float8 raw = load_aligned_float8(low.x + (first_row + part / chunks) * low.columns,
                                           part % chunks * chunk_columns + 8 * lane_index(), low.columns);
    stage_grouped(operand, part / chunks, part % chunks, chunks, {each(raw.low, silu), each(raw.high, silu)});
  }
  __syncthreads();
  for (int packed_block = warp_index(); packed_block < streams * chunks; packed_block += warps) {
    multiply_packed_block(matrix, tile_of(packed_block / chunks), packed_block % chunks,
                          operand.chunk(packed_block % chunks), rows, operand.sums + packed_block * rows * tile_rows);
  }
  __syncthreads();
  if (row >= rows) return;
  out[(first_row + row) * width + column] = pairwise_sum([&](int stream) {
    if (stream >= streams) return 0.0F;
    const float sum = operand.total(stream * chunks, row * chunks, chunks, row, threadIdx.x % tile_rows);
    return gate_stream(sum, matrix.scale, own[stream]);
  });
}

__global__ void __launch_bounds__(stream_threads)
    read_streams_backward(const float* x, const float* gates, const float* d_out, int width, float* d_x,
                          float* d_gates) {
  begin_kernel();
  each_four(width, [&](int64_t at, int column) {
    const float4 gate = vector_at(gates + at);
    const float4 passed = vector_at(d_out + int64_t{blockIdx.x} * width + column) * each(gate, sigmoid);
    vector_at(d_gates + at) = passed * each(gate * -1, sigmoid) * vector_at(x + at);
    vector_at(d_x + at) = passed;
  });
}

// A block takes a row.
__global__ void __launch_bounds__(threads)
    write_streams_backward(StreamWrite op, int streams, const float* d_out, float* d_gates, float* d_y) {
  begin_kernel();
  const int64_t start = int64_t{blockIdx.x} * op.width;
  for (int stream = 0; stream < streams; ++stream) {
    const float gate = op.gates[blockIdx.x * streams + stream];
    const float strength = op.gain * sigmoid(gate);
    float projection = 0;
    for (int column = 4 * threadIdx.x; column < op.width; column += 4 * threads) {
      const float4 d_stream = vector_at(d_out + start * streams + stream * op.width + column);
      float4& sum = vector_at(d_y + start + column);
      projection = dot(d_stream, vector_at(op.y + start + column), projection);
      sum = add_scaled(stream == 0 ? float4{} : sum, d_stream, strength);
    }
    projection = block_reduce(projection, Sum{});
    if (threadIdx.x == 0) d_gates[blockIdx.x * streams + stream] = strength * sigmoid(-gate) * projection;
  }
}

__global__ void __launch_bounds__(stream_threads) match_streams(const float* a, const float* b, int width, float* out) {
  begin_kernel();
  float sum = 0;
  each_four(width, [&](int64_t at, int /*column*/) { sum = dot(vector_at(a + at), vector_at(b + at), sum); });
  const float match = block_reduce(sum, Sum{}) * rsqrtf(static_cast<float>(width));
  if (threadIdx.x == 0) out[stream_slot()] = match == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(match), 1e-6F)), match);
}

// In its kernels a thread takes a channel.
struct Convolution {
  const float* x;
  const float* weights;
  int64_t state_offset;
  int64_t width;
  int taps;
  int dilation;
  int reach;

  __device__ int channel() const { return blockIdx.y * threads + threadIdx.x; }

  // `at` counts from the span's first row.
  __device__ float input(const SpanData& span, int at) const {
    if (at >= 0) return x[(span.first_row + at) * width + channel()];
    return span.state_in == nullptr ? 0 : span.state_in[state_offset + (reach + at) * width + channel()];
  }

  __device__ void save(const SpanData& span, int after, float* state) const {
    for (int slot = 0; state != nullptr && slot < reach; ++slot) {
      state[state_offset + slot * width + channel()] = input(span, after - reach + slot);
    }
  }
};

__global__ void __launch_bounds__(threads) convolve_rows(Convolution op, BatchView batch, float* out) {
  const SpanData span = batch.spans[batch.rows[blockIdx.x].span];
  begin_kernel();
  if (op.channel() >= op.width) return;
  const int first = static_cast<int>(blockIdx.x) - span.first_row - op.reach;
  float sum = 0;
  for (int tap = 0; tap < op.taps; ++tap) {
    sum = fmaf(op.weights[op.channel() * op.taps + tap], op.input(span, first + tap * op.dilation), sum);
  }
  out[blockIdx.x * op.width + op.channel()] = silu(sum);
}

__global__ void __launch_bounds__(threads) save_windows(Convolution op, const SpanData* spans) {
  const SpanData span = spans[blockIdx.x];
  begin_kernel();
  if (op.channel() >= op.width) return;
  op.save(span, span.rollback_rows, span.rollback_state);
  op.save(span, span.rows, span.state_out);
}

LaunchShape by_stream(Value value, int streams, const Run& run) {
  return {dim3(run.rows(value), streams), stream_threads};
}

StreamWrite with_norm(StreamWrite write, const StreamNorm& op, const Run& run) {
  write.scale = floats_of(op.norm.scale);
  write.epsilon = op.norm.epsilon;
  write.normed = run.at(op.out);
  return write;
}

void enqueue_write(const StreamWrite& write, int rows, Run& run) {
  run.launch(write_and_normalize, {dim3(rows, write.streams), stream_threads, write.stream().chunks() * sizeof(float)},
             write);
}

size_t read_shared_bytes(const StreamRead& read, int rows) {
  return SharedOperand::bytes(rows, read.matrix.chunks, read.streams * read.matrix.chunks);
}

void enqueue_silu(Value x, Value d_out, Value out, Run& run) {
  const int64_t count = int64_t{run.rows(x)} * run.width(x);
  run.launch(apply_silu, {dim3(ceil_div(count, threads)), threads}, run.at(x), run.at(d_out), run.at(out), count);
}

}  // namespace

void enqueue(const StreamNorm& op, Run& run) {
  const StreamWrite write{.x = run.at(op.x), .streams = op.streams, .width = run.width(op.x) / op.streams};
  enqueue_write(with_norm(write, op, run), run.rows(op.x), run);
}

StreamWrite describe_write(const WriteStreams& op, const Run& run) {
  const StreamWrite write{.x = run.at(op.x),
                          .gates = run.at(op.gates),
                          .y = run.at(op.y),
                          .out = run.at(op.out),
                          .gain = op.gain,
                          .streams = op.streams,
                          .width = run.width(op.y)};
  return op.norm ? with_norm(write, *op.norm, run) : write;
}

void enqueue(const WriteStreams& op, Run& run) { enqueue_write(describe_write(op, run), run.rows(op.y), run); }

void enqueue(const Silu& op, Run& run) { enqueue_silu(op.x, {}, op.out, run); }
void enqueue(const SiluBackward& op, Run& run) { enqueue_silu(op.x, op.d_out, op.d_x, run); }

std::optional<StreamRead> describe_read(const ReadStreams& op, const Run& run) {
  if (!op.silu) return std::nullopt;
  const StreamRead read{.low = {.x = run.at(op.silu->x), .rows = run.rows(op.x), .columns = run.width(op.silu->x)},
                        .matrix = matrix_of(op.gate_weight),
                        .x = run.at(op.x),
                        .out = run.at(op.out),
                        .streams = run.width(op.x) / run.width(op.out),
                        .width = run.width(op.out)};
  return read_shared_bytes(read, gated_rows) <= portable_shared_bytes ? std::optional(read) : std::nullopt;
}

void enqueue(const ReadStreams& op, Run& run) {
  const int rows = run.rows(op.x);
  const int width = run.width(op.out);
  const int streams = run.width(op.x) / width;
  if (const auto read = describe_read(op, run); read && run.batch.role == Role::decode) {
    const dim3 blocks(width / tile_rows, ceil_div(rows, gated_rows));
    return run.launch(gate_and_read, {blocks, threads, read_shared_bytes(*read, std::min(rows, gated_rows))}, read->low,
                      read->matrix, read->x, streams, read->out);
  }
  if (op.silu) {
    enqueue(*op.silu, run);
    enqueue(Linear{op.silu->out, {{.weight = op.gate_weight, .out = op.gates}}}, run);
  }
  run.launch(read_streams, {dim3(rows, ceil_div(width, 4 * threads)), threads}, run.at(op.x), run.at(op.gates), streams,
             width, run.at(op.out));
}

void enqueue(const StreamNormBackward& op, Run& run) {
  const StreamNorm& forward = op.forward;
  run.launch(stream_norm_backward, by_stream(op.d_x, forward.streams, run), run.at(forward.x),
             floats_of(forward.norm.scale), forward.norm.epsilon, run.width(op.d_x) / forward.streams, run.at(op.d_out),
             run.at(op.d_x));
}

void enqueue(const ReadStreamsBackward& op, Run& run) {
  const int width = run.width(op.d_out);
  run.launch(read_streams_backward, by_stream(op.x, run.width(op.x) / width, run), run.at(op.x), run.at(op.gates),
             run.at(op.d_out), width, run.at(op.d_x), run.at(op.d_gates));
}

void enqueue(const WriteStreamsBackward& op, Run& run) {
  const StreamWrite write{.gates = run.at(op.gates), .y = run.at(op.y), .gain = op.gain, .width = run.width(op.y)};
  run.launch(write_streams_backward, {dim3(run.rows(op.y)), threads}, write, run.width(op.gates), run.at(op.d_out),
             run.at(op.d_gates), run.at(op.d_y));
}

void enqueue(const MatchStreams& op, Run& run) {
  const int streams = run.width(op.out);
  run.launch(match_streams, by_stream(op.a, streams, run), run.at(op.a), run.at(op.b), run.width(op.a) / streams,
             run.at(op.out));
}

// The program has uploaded its rows before the run.
void enqueue(const EmbedNgrams& /*op*/, Run& /*run*/) {}

void enqueue(const DilatedConvolution& op, Run& run) {
  const Convolution convolution{run.at(op.x), floats_of(op.weights), op.state_offset, run.width(op.x),
                                op.taps,      op.dilation,           op.reach()};
  const int parts = ceil_div(run.width(op.x), threads);
  run.launch(convolve_rows, {dim3(run.batch.row_count, parts), threads}, convolution, run.batch, run.at(op.out));
  run.launch(save_windows, {dim3(run.batch.span_count, parts), threads}, convolution, run.batch.spans);
}

}  // namespace silt::cuda
