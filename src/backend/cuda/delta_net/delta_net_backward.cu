// Gated DeltaNet's backward pass in F32, which stores no state but the initial one. A block sweeps a span four times:
// forwards for the errors and the outputs, backwards with the state's gradient for the values, and then both ways with
// the matrices transposed for the keys and queries. The gradient of a log decay follows from that of the next row:
//   d_log_decay[t] = d_log_decay[t + 1] + d_o[t] . o[t] - d_v[t] . v[t]
#include "backend/cuda/delta_net/delta_net.cuh"

namespace silt::cuda {
namespace {

constexpr int row_threads = 256;

struct Gradients {
  const float* d_out;
  float* d_qkv;
  float* d_z;
  float* d_a;
  float* d_b;
  float* mixed;      // [row, channel]
  float* d_mixed;    // likewise; in the end, the gradient of the convolution's sums
  float* errors;     // [row, value head, value_size]
  float* d_o;        // likewise
  float* d_queries;  // [row, value head, key_size]
  float* d_keys;     // likewise
  float2* gates;     // [row, value head]: alpha (the decay) and beta
};

// One value head at one row.
struct Step {
  const float* q;
  const float* k;
  const float* v;
  float* d_v;
  float* error;
  float* d_o;
  int64_t gate_at;
  float alpha;
  float beta;

  __device__ __forceinline__ Step(const DeltaNetParams& op, const Gradients& grads, int row) {
    const int head = blockIdx.y;
    const int64_t start = int64_t{row} * op.channels();
    q = grads.mixed + start + op.query_channel(head);
    k = grads.mixed + start + op.key_channel(head);
    v = grads.mixed + start + op.value_channel(head);
    d_v = grads.d_mixed + start + op.value_channel(head);
    error = grads.errors + op.out_at(row, head);
    d_o = grads.d_o + op.out_at(row, head);
    gate_at = op.gate_at(row, head);
    alpha = grads.gates[gate_at].x;
    beta = grads.gates[gate_at].y;
  }
};

// Leaves the outputs, before their norm, in d_o.
__device__ void recompute_forward(const DeltaNetParams& op, const Gradients& grads, const SpanData& span) {
  StateMatrix matrix;
  matrix.load(op, span.state_in, blockIdx.y);
  for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
    const Step step(op, grads, row);
    const LineVector key(step.k, op.key_size);
    const float2 error = add_scaled(StateMatrix::own(step.v, op.value_size), matrix.times(key), -step.alpha);
    matrix.update(step.alpha, error * step.beta, key);
    StateMatrix::set_own(step.d_o, op.value_size, matrix.times({step.q, op.key_size}));
    StateMatrix::set_own(step.error, op.value_size, error);
  }
}

// Called by a warp. Leaves d_o . o in d_a.
__device__ void gated_norm_backward(const DeltaNetParams& op, const Gradients& grads, const Step& step) {
  const int size = op.value_size;
  const int64_t at = step.gate_at * size;
  const float4 o = lane_vector(step.d_o, size);
  const float4 z = lane_vector(op.z + at, size);
  const float factor = inverse_rms(warp_sum(dot(o, o)), size, op.epsilon);
  const float4 d_scaled = lane_vector(grads.d_out + at, size) * lane_vector(op.norm_scale, size) * factor;
  const float4 d_normed = d_scaled * op.out_gate(z);
  const float projection = warp_sum(dot(d_normed, o)) * factor * factor;
  set_lane_vector(grads.d_z + at, size, d_scaled * o * op.out_gate_derivative(z));
  set_lane_vector(step.d_o, size, add_scaled(d_normed, o, -projection / static_cast<float>(size)));
  if (lane_index() == 0) grads.d_a[step.gate_at] = projection * op.epsilon;
}

__device__ void differentiate_values(const DeltaNetParams& op, const Gradients& grads, const SpanData& span) {
  StateMatrix gradient;
  float next_alpha = 0;
  for (int row = span.first_row + span.rows; row-- > span.first_row;) {
    const Step step(op, grads, row);
    gradient.update(next_alpha, StateMatrix::own(step.d_o, op.value_size), {step.q, op.key_size});
    const LineVector key(step.k, op.key_size);
    const float2 d_v = gradient.times(key) * step.beta;
    gradient.update(1, d_v * -1, key);
    StateMatrix::set_own(step.d_v, op.value_size, d_v);
    next_alpha = step.alpha;
  }
}

// Called by a warp. Leaves the row's own term of d_log_decay in d_a.
__device__ void differentiate_gates(const DeltaNetParams& op, const Gradients& grads, const Step& step) {
  const float4 d_v = lane_vector(step.d_v, op.value_size);
  const float d_log_beta = warp_sum(dot(d_v, lane_vector(step.error, op.value_size)));
  const float by_value = warp_sum(dot(d_v, lane_vector(step.v, op.value_size)));
  if (lane_index() != 0) return;
  grads.d_a[step.gate_at] -= by_value;
  grads.d_b[step.gate_at] = d_log_beta * (1 - step.beta);
}

// Called by a warp, 32 rows at a time from the last.
__device__ void sum_decay_terms(const DeltaNetParams& op, const Gradients& grads, const SpanData& span) {
  const int head = blockIdx.y;
  float later = 0;
  for (int end = span.first_row + span.rows; end > span.first_row; end -= 32) {
    const int row = end - 1 - lane_index();
    const bool present = row >= span.first_row;
    const float sum = later + warp_inclusive_scan(present ? grads.d_a[op.gate_at(row, head)] : 0);
    if (present) grads.d_a[op.gate_at(row, head)] = sum * op.decay[head] * sigmoid(op.time_step(row, head));
    later = __shfl_sync(all_lanes, sum, 31);
  }
}

__device__ void differentiate_writes(const DeltaNetParams& op, const Gradients& grads, const SpanData& span) {
  StateMatrix gradient;
  float next_alpha = 0;
  for (int row = span.first_row + span.rows; row-- > span.first_row;) {
    const Step step(op, grads, row);
    gradient.update(next_alpha, StateMatrix::own(step.q, op.key_size), {step.d_o, op.value_size});
    const float2 d_key = gradient.times({step.error, op.value_size}) * step.beta;
    gradient.update(1, StateMatrix::own(step.k, op.key_size) * -1, {step.d_v, op.value_size});
    StateMatrix::set_own(grads.d_keys + step.gate_at * op.key_size, op.key_size, d_key);
    next_alpha = step.alpha;
  }
}

__device__ void differentiate_reads(const DeltaNetParams& op, const Gradients& grads, const SpanData& span) {
  StateMatrix matrix;
  matrix.load_transposed(op, span.state_in, blockIdx.y);
  for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
    const Step step(op, grads, row);
    float* d_keys = grads.d_keys + step.gate_at * op.key_size;
    const float2 d_key =
        add_scaled(StateMatrix::own(d_keys, op.key_size), matrix.times({step.d_v, op.value_size}), -step.alpha);
    matrix.update(step.alpha, StateMatrix::own(step.k, op.key_size) * step.beta, {step.error, op.value_size});
    StateMatrix::set_own(grads.d_queries + step.gate_at * op.key_size, op.key_size,
                         matrix.times({step.d_o, op.value_size}));
    StateMatrix::set_own(d_keys, op.key_size, d_key);
  }
}

// The grid is [span, value head].
__global__ void __launch_bounds__(StateMatrix::threads)
    delta_rule_backward(DeltaNetParams op, const SpanData* spans, Gradients grads) {
  constexpr int warps = StateMatrix::threads / 32;
  const SpanData span = spans[blockIdx.x];
  const int head = blockIdx.y;
  const int end = span.first_row + span.rows;
  begin_kernel();
  for (int row = span.first_row + threadIdx.x; row < end; row += StateMatrix::threads) {
    grads.gates[op.gate_at(row, head)] = {expf(op.log_decay(row, head)), op.beta(row, head)};
  }
  __syncthreads();
  recompute_forward(op, grads, span);
  __syncthreads();
  for (int row = span.first_row + warp_index(); row < end; row += warps)
    gated_norm_backward(op, grads, {op, grads, row});
  __syncthreads();
  differentiate_values(op, grads, span);
  __syncthreads();
  for (int row = span.first_row + warp_index(); row < end; row += warps)
    differentiate_gates(op, grads, {op, grads, row});
  differentiate_writes(op, grads, span);
  __syncthreads();
  if (warp_index() == 0) sum_decay_terms(op, grads, span);
  differentiate_reads(op, grads, span);
}

// Through the L2 norms and silu.
__global__ void __launch_bounds__(convolving_threads)
    l2_norm_backward(DeltaNetParams op, BatchView batch, Gradients grads) {
  const int vector = convolved_vector();
  const int size = op.vector_size(vector);
  convolve_rows(op, batch, [&](int row, float4 sums) {
    float* gradient = grads.d_mixed + int64_t{row} * op.channels() + op.vector_channel(vector);
    float4 d_x{};
    if (vector < 2 * op.key_heads) {
      const float* by_head = vector < op.key_heads ? grads.d_queries : grads.d_keys;
      const int group = op.value_heads / op.key_heads;
      const int key_head = vector % op.key_heads;
#pragma unroll 1
      for (int i = 0; i < group; ++i) {
        const int head = op.tiled ? key_head + i * op.key_heads : key_head * group + i;
        d_x = d_x + lane_vector(by_head + op.gate_at(row, head) * size, size);
      }
      const float4 x = each(sums, silu);
      const float square = warp_sum(dot(x, x)) + l2_epsilon;
      d_x = add_scaled(d_x, x, -warp_sum(dot(d_x, x)) / square) * (op.vector_scale(vector) * rsqrtf(square));
    } else {
      d_x = lane_vector(gradient, size);
    }
    set_lane_vector(gradient, size, d_x * each(sums, silu_derivative));
  });
}

// The grid is [row, channels].
__global__ void __launch_bounds__(row_threads)
    convolution_backward(DeltaNetParams op, BatchView batch, Gradients grads) {
  const int row = blockIdx.x;
  const SpanData span = batch.spans[batch.rows[row].span];
  const int channel = blockIdx.y * row_threads + threadIdx.x;
  begin_kernel();
  if (channel >= op.channels()) return;
  const int64_t at = int64_t{row} * op.channels() + channel;
  const auto later = [&](int rows) {
    return row + rows < span.first_row + span.rows ? grads.d_mixed[at + rows * op.channels()] : 0;
  };
  grads.d_qkv[at] = dot(vector_at(op.taps + channel * DeltaNet::taps), {later(3), later(2), later(1), later(0)});
}

}  // namespace

void enqueue(const DeltaNetBackward& op, Run& run) {
  const DeltaNetParams forward = describe_delta_net(op.forward, run);
  const BatchView& batch = run.batch;
  const auto take = [&](int width) { return run.scratch.take<float>(int64_t{batch.row_count} * width); };
  const Gradients grads{run.at(op.d_out),
                        run.at(op.d_qkv),
                        run.at(op.d_z),
                        run.at(op.d_a),
                        run.at(op.d_b),
                        take(forward.channels()),
                        take(forward.channels()),
                        take(forward.value_heads * forward.value_size),
                        take(forward.value_heads * forward.value_size),
                        take(forward.value_heads * forward.key_size),
                        take(forward.value_heads * forward.key_size),
                        run.scratch.take<float2>(int64_t{batch.row_count} * forward.value_heads)};
  run.launch(mix_channels<float>, convolving_shape(forward, run), forward, batch, grads.mixed);
  run.launch(delta_rule_backward, {dim3(batch.span_count, forward.value_heads), StateMatrix::threads}, forward,
             batch.spans, grads);
  run.launch(l2_norm_backward, convolving_shape(forward, run), forward, batch, grads);
  run.launch(convolution_backward, {dim3(batch.row_count, ceil_div(forward.channels(), row_threads)), row_threads},
             forward, batch, grads);
}

}  // namespace silt::cuda
