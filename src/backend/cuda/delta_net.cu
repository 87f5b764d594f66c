// DeltaNet for decode: the whole step in one kernel, row after row, in F32.
#include "backend/cuda/delta_net.cuh"

namespace silt::cuda {
namespace {

// What a thread prepares for each row: an element of one of these.
enum Part : uint8_t { query, key, value, gate, parts };

// Blocks are [value head, span]. The state is read while the projection before this kernel still runs.
__global__ void __launch_bounds__(StateMatrix::threads, 2)
    step_rows(Recurrence op, const SpanData* spans, uint32_t* arrivals) {
  __shared__ __align__(16) float prepared[2][parts][most_vector_size];  // rows take turns
  __shared__ bool last_reader;
  release_early();
  const int head = blockIdx.x;
  const SpanData span = spans[blockIdx.y];
  if (span.rows == 0) return;
  StateMatrix matrix;
  matrix.load(op, span.state_in, head);

  const int part = threadIdx.x / most_vector_size;
  const int element = threadIdx.x % most_vector_size;
  const bool present = element < (part < value ? op.key_size : op.value_size);
  const bool convolves = present && part != gate;
  const int channel = element + (part == query ? op.query_channel(head)
                                 : part == key ? op.key_channel(head)
                                               : op.value_channel(head));
  float4 taps{};
  float4 window{};  // the last inputs, and then the new one
  if (convolves) {
    taps = vector_at(op.taps + channel * DeltaNet::taps);
    if (const float* past = span.state_in; past != nullptr) {
      window = {past[op.window_at(0) + channel], past[op.window_at(1) + channel], past[op.window_at(2) + channel], 0};
    }
  } else if (present) {
    taps.x = op.norm_scale[element];
  }
  const float decay = op.decay[head];
  const float dt_bias = op.dt_bias[head];
  await_inputs();
  release_late();

  for (int row = span.first_row; row < span.first_row + span.rows; ++row) {
    auto& vectors = prepared[row % 2];
    const float a = op.a[op.gate_at(row, head)];
    const float b = op.b[op.gate_at(row, head)];
    if (present) window.w = convolves ? op.qkv[row * op.channels() + channel] : op.z[op.out_at(row, head) + element];
    vectors[part][element] = convolves ? silu(dot(taps, window)) : silu(window.w) * taps.x;
    window = {window.y, window.z, window.w, 0};
    __syncthreads();

    const float4 q = lane_vector(vectors[query], most_vector_size);
    const float4 k = lane_vector(vectors[key], most_vector_size);
    const float q_factor = op.query_length() * rsqrtf(warp_sum(dot(q, q)) + l2_epsilon);
    const float k_factor = rsqrtf(warp_sum(dot(k, k)) + l2_epsilon);
    const float overlap = warp_sum(dot(q, k));
    const float fade = __expf(decay * softplus(a + dt_bias));
    const float* recalled = matrix.recall({vectors[key], vectors[query]}, most_vector_size);
    const float4 error = add_scaled(lane_vector(vectors[value], most_vector_size),
                                    lane_vector(recalled, most_vector_size), -fade * k_factor);
    const float4 written = error * (sigmoid(b) * k_factor);
    if (warp_index() == 0) {
      const float4 o =
          add_scaled(lane_vector(recalled + most_vector_size, most_vector_size) * fade, written, overlap) * q_factor;
      const float factor = inverse_rms(warp_sum(dot(o, o)), op.value_size, op.epsilon);
      set_lane_vector(op.out + op.out_at(row, head), op.value_size,
                      o * lane_vector(vectors[gate], most_vector_size) * factor);
    }
    matrix.update(fade, StateMatrix::keys_of(vectors[key], most_vector_size), written);
  }
  if (span.state_out == nullptr) return;

  // The value heads of one key head all read its window, so the last of them to get here writes it.
  const uint32_t others = op.value_heads / op.key_heads - 1;
  if (threadIdx.x == 0) {
    last_reader = others == 0 || atomicInc(arrivals + blockIdx.y * op.key_heads + op.key_head(head), others) == others;
  }
  matrix.store(op, span.state_out, head);
  __syncthreads();
  if (convolves && (part == value || last_reader)) {
    span.state_out[op.window_at(0) + channel] = window.x;
    span.state_out[op.window_at(1) + channel] = window.y;
    span.state_out[op.window_at(2) + channel] = window.z;
  }
}

}  // namespace

void enqueue(const DeltaNet& op, Run& run) {
  const Recurrence recurrence = describe_recurrence(op, run);
  if (run.batch.role == Role::prefill) return enqueue_chunks(recurrence, run);
  run.launch(step_rows, {dim3(op.value_heads, run.batch.span_count), StateMatrix::threads}, recurrence, run.batch.spans,
             run.arrivals);
}

}  // namespace silt::cuda
