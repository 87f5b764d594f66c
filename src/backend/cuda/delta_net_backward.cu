// DeltaNet's backward pass in F32, without keeping any state but the first. A block sweeps a span three times:
// forwards for the errors and the outs, backwards with the state's gradient, and forwards again for the terms that
// need the state itself. The gradient by a log decay follows from that of the next row:
//   d_log_decay[t] = d_log_decay[t + 1] + d_o[t] . o[t] - d_v[t] . v[t]
#include "backend/cuda/delta_net.cuh"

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
  float* d_mixed;    // likewise; in the end, by the convolution's sums
  float* errors;     // [row, value head, value_size]
  float* d_o;        // likewise
  float* d_queries;  // [row, value head, key_size]
  float* d_keys;     // likewise
};

// One value head at one row.
struct Step {
  const float* q;
  const float* k;
  int64_t value_at;  // in the mixed channels
  int64_t out_at;
  int64_t gate_at;
  int64_t own_key;  // where this lane's result of StateMatrix::project() goes, or -1
  float fade;
  float beta;

  __device__ Step(const Recurrence& op, const Gradients& with, int row, int head)
      : q(with.mixed + int64_t{row} * op.channels() + op.query_channel(head)),
        k(with.mixed + int64_t{row} * op.channels() + op.key_channel(head)),
        value_at(int64_t{row} * op.channels() + op.value_channel(head)),
        out_at(op.out_at(row, head)),
        gate_at(op.gate_at(row, head)),
        own_key(lane_index() < 8 && 8 * warp_index() < op.key_size
                    ? gate_at * op.key_size + 8 * warp_index() + lane_index()
                    : -1),
        fade(expf(op.log_decay(row, head))),
        beta(op.beta(row, head)) {}
};

// By one warp. Leaves d_o . o in d_a.
__device__ void undo_gated_norm(const Recurrence& op, const Gradients& with, const Step& step, float4 o) {
  const int size = op.value_size;
  const float4 z = lane_vector(op.z + step.out_at, size);
  const float factor = inverse_rms(warp_sum(dot(o, o)), size, op.epsilon);
  const float4 d_scaled = lane_vector(with.d_out + step.out_at, size) * lane_vector(op.norm_scale, size) * factor;
  const float4 d_normed = d_scaled * op.out_gate(z);
  const float along = warp_sum(dot(d_normed, o)) * factor * factor;
  set_lane_vector(with.d_z + step.out_at, size, d_scaled * o * op.out_gate_slope(z));
  set_lane_vector(with.d_o + step.out_at, size, add_scaled(d_normed, o, -along / static_cast<float>(size)));
  if (lane_index() == 0) with.d_a[step.gate_at] = along * op.epsilon;
}

__device__ void find_errors(const Recurrence& op, const Gradients& with, const SpanData& span, int head) {
  StateMatrix matrix;
  matrix.load(op, span.state_in, head);
  for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
    const Step step(op, with, row, head);
    const float4 v = lane_vector(with.mixed + step.value_at, op.value_size);
    const float* recalled = matrix.recall({step.k, step.q}, op.key_size);
    const float4 error = add_scaled(v, lane_vector(recalled, most_vector_size), -step.fade);
    matrix.update(step.fade, StateMatrix::keys_of(step.k, op.key_size), error * step.beta);
    if (warp_index() != 0) continue;
    const float overlap = warp_sum(dot(lane_vector(step.q, op.key_size), lane_vector(step.k, op.key_size)));
    const float4 faded = lane_vector(recalled + most_vector_size, most_vector_size) * step.fade;
    set_lane_vector(with.errors + step.out_at, op.value_size, error);
    undo_gated_norm(op, with, step, add_scaled(faded, error, step.beta * overlap));
  }
}

__device__ void sweep_backwards(const Recurrence& op, const Gradients& with, const SpanData& span, int head) {
  StateMatrix gradient;
  float next_fade = 0;
  float d_log_decay = 0;
  for (int row = span.first_row + span.rows; row-- > span.first_row;) {
    const Step step(op, with, row, head);
    const float4 error = lane_vector(with.errors + step.out_at, op.value_size);
    gradient.update(next_fade, StateMatrix::keys_of(step.q, op.key_size),
                    lane_vector(with.d_o + step.out_at, op.value_size));
    const float d_key = gradient.project(error * step.beta);
    if (step.own_key >= 0) with.d_keys[step.own_key] = d_key;
    const float4 d_v = lane_vector(gradient.recall({step.k}, op.key_size), most_vector_size) * step.beta;
    gradient.update(1, StateMatrix::keys_of(step.k, op.key_size), d_v * -1);
    next_fade = step.fade;
    if (warp_index() != 0) continue;
    set_lane_vector(with.d_mixed + step.value_at, op.value_size, d_v);
    const float d_log_beta = warp_sum(dot(d_v, error));
    const float by_value = warp_sum(dot(d_v, lane_vector(with.mixed + step.value_at, op.value_size)));
    if (lane_index() != 0) continue;
    d_log_decay += with.d_a[step.gate_at] - by_value;
    with.d_a[step.gate_at] = d_log_decay * op.decay[head] * sigmoid(op.time_step(row, head));
    with.d_b[step.gate_at] = d_log_beta * (1 - step.beta);
  }
}

__device__ void add_state_terms(const Recurrence& op, const Gradients& with, const SpanData& span, int head) {
  StateMatrix matrix;
  matrix.load(op, span.state_in, head);
  for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
    const Step step(op, with, row, head);
    const float d_key = matrix.project(lane_vector(with.d_mixed + step.value_at, op.value_size));
    matrix.update(step.fade, StateMatrix::keys_of(step.k, op.key_size),
                  lane_vector(with.errors + step.out_at, op.value_size) * step.beta);
    const float d_query = matrix.project(lane_vector(with.d_o + step.out_at, op.value_size));
    if (step.own_key < 0) continue;
    with.d_keys[step.own_key] -= step.fade * d_key;
    with.d_queries[step.own_key] = d_query;
  }
}

// Blocks are [span, value head].
__global__ void __launch_bounds__(StateMatrix::threads)
    undo_delta_rule(Recurrence op, const SpanData* spans, Gradients with) {
  const SpanData span = spans[blockIdx.x];
  begin_kernel();
  find_errors(op, with, span, blockIdx.y);
  __syncthreads();
  sweep_backwards(op, with, span, blockIdx.y);
  __syncthreads();
  add_state_terms(op, with, span, blockIdx.y);
}

// Through the L2 norms and silu.
__global__ void __launch_bounds__(convolving_threads) undo_mixing(Recurrence op, BatchView batch, Gradients with) {
  const int vector = blockIdx.y;
  const int size = op.vector_size(vector);
  convolve_rows(op, batch, [&](int row, float4 sums) {
    float* gradient = with.d_mixed + int64_t{row} * op.channels() + op.vector_channel(vector);
    float4 d_x{};
    if (vector < 2 * op.key_heads) {
      const float* by_head = vector < op.key_heads ? with.d_queries : with.d_keys;
      const int group = op.value_heads / op.key_heads;
      const int key_head = vector % op.key_heads;
#pragma unroll 1
      for (int i = 0; i < group; ++i) {
        const int head = op.tiled ? key_head + i * op.key_heads : key_head * group + i;
        d_x = d_x + lane_vector(by_head + op.gate_at(row, head) * size, size);
      }
      const float4 x = each(sums, silu);
      const float square = warp_sum(dot(x, x)) + l2_epsilon;
      d_x = add_scaled(d_x, x, -warp_sum(dot(d_x, x)) / square) * (op.vector_length(vector) * rsqrtf(square));
    } else {
      d_x = lane_vector(gradient, size);
    }
    set_lane_vector(gradient, size, d_x * each(sums, silu_slope));
  });
}

// Blocks are [row, channels].
__global__ void __launch_bounds__(row_threads) undo_convolution(Recurrence op, BatchView batch, Gradients with) {
  const int row = blockIdx.x;
  const SpanData span = batch.spans[batch.rows[row].span];
  const int channel = blockIdx.y * row_threads + threadIdx.x;
  begin_kernel();
  if (channel >= op.channels()) return;
  const int64_t at = int64_t{row} * op.channels() + channel;
  const auto later = [&](int rows) {
    return row + rows < span.first_row + span.rows ? with.d_mixed[at + rows * op.channels()] : 0;
  };
  with.d_qkv[at] = dot(vector_at(op.taps + channel * DeltaNet::taps), {later(3), later(2), later(1), later(0)});
}

}  // namespace

void enqueue(const DeltaNetBackward& op, Run& run) {
  const Recurrence forward = describe_recurrence(op.forward, run);
  const BatchView& batch = run.batch;
  const auto take = [&](int width) { return run.scratch.take<float>(int64_t{batch.row_count} * width); };
  const Gradients with{run.at(op.d_out),
                       run.at(op.d_qkv),
                       run.at(op.d_z),
                       run.at(op.d_a),
                       run.at(op.d_b),
                       take(forward.channels()),
                       take(forward.channels()),
                       take(forward.value_heads * forward.value_size),
                       take(forward.value_heads * forward.value_size),
                       take(forward.value_heads * forward.key_size),
                       take(forward.value_heads * forward.key_size)};
  run.launch(mix_channels<float>, convolving_shape(forward, run), forward, batch, with.mixed);
  run.launch(undo_delta_rule, {dim3(batch.span_count, forward.value_heads), StateMatrix::threads}, forward, batch.spans,
             with);
  run.launch(undo_mixing, convolving_shape(forward, run), forward, batch, with);
  run.launch(undo_convolution, {dim3(batch.row_count, ceil_div(forward.channels(), row_threads)), row_threads}, forward,
             batch, with);
}

}  // namespace silt::cuda
