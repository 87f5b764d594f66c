// Elementwise and row-wise ops.
#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int thread_elements = 4;
constexpr int loss_threads = 1024;

// In the kernels of norms, selection and the loss, a block takes a row.
__device__ int64_t row_start(int width) { return int64_t{blockIdx.x} * width; }

__global__ void __launch_bounds__(threads)
    normalize(const float* x, const float* scale, float epsilon, int width, float* out) {
  begin_kernel();
  x += row_start(width);
  float squares = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += threads) squares = fmaf(x[i], x[i], squares);
  const float factor = inverse_rms(block_reduce(squares, Sum{}), width, epsilon);
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += threads) out[row_start(width) + i] = x[i] * factor * scale[i];
}

__global__ void __launch_bounds__(threads)
    layer_norm(const float* x, const float* scale, const float* bias, float epsilon, int width, float* out) {
  begin_kernel();
  x += row_start(width);
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += threads) sum += x[i];
  const float mean = block_reduce(sum, Sum{}) / static_cast<float>(width);
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += threads) squares = fmaf(x[i] - mean, x[i] - mean, squares);
  const float factor = inverse_rms(block_reduce(squares, Sum{}), width, epsilon);
  out += row_start(width);
  for (int i = threadIdx.x; i < width; i += threads) out[i] = fmaf((x[i] - mean) * factor, scale[i], bias[i]);
}

__global__ void __launch_bounds__(threads)
    rms_norm_backward(const float* x, const float* scale, float epsilon, int width, const float* d_out, float* d_x) {
  begin_kernel();
  x += row_start(width);
  d_out += row_start(width);
  float squares = 0;
  float projection = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += threads) {
    squares = fmaf(x[i], x[i], squares);
    projection = fmaf(d_out[i] * scale[i], x[i], projection);
  }
  const float factor = inverse_rms(block_reduce(squares, Sum{}), width, epsilon);
  projection = block_reduce(projection, Sum{}) * factor * factor / static_cast<float>(width);
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += threads) {
    d_x[row_start(width) + i] = (d_out[i] * scale[i] - projection * x[i]) * factor;
  }
}

// A thread takes four elements. Each value's memory is padded to a multiple of four, so the last may pass the rows'
// end.
template <class Function>
__global__ void __launch_bounds__(threads) map_elements(Function function, int64_t count) {
  begin_kernel();
  const int64_t at = (int64_t{blockIdx.x} * threads + threadIdx.x) * thread_elements;
  if (at < count) function(at);
}

template <class Function>
void enqueue_map(Value shape, const Function& function, Run& run) {
  const int64_t count = int64_t{run.rows(shape)} * run.width(shape);
  run.launch(map_elements<Function>, {dim3(ceil_div(count, threads * thread_elements)), threads}, function, count);
}

struct AddElements {
  const float* a;
  const float* b;
  float* out;

  __device__ void operator()(int64_t at) const { vector_at(out + at) = vector_at(a + at) + vector_at(b + at); }
};

struct CopyElements {
  const float* from;
  float* out;

  __device__ void operator()(int64_t at) const { vector_at(out + at) = vector_at(from + at); }
};

struct GluElements {
  const float* gate;
  const float* up;
  float* out;

  __device__ void operator()(int64_t at) const {
    vector_at(out + at) = each(vector_at(gate + at), silu) * vector_at(up + at);
  }
};

struct GeluElements {
  const float* x;
  Gelu::Form form;
  float* out;

  __device__ void operator()(int64_t at) const {
    constexpr float slope = 1.59576912F;  // 2 sqrt(2 / pi), as (1 + tanh(u)) / 2 is sigmoid(2 u)
    vector_at(out + at) = each(vector_at(x + at), [&](float y) {
      return y * (form == Gelu::Form::erf ? normcdff(y) : sigmoid(slope * (y + 0.044715F * y * y * y)));
    });
  }
};

struct GluBackwardElements {
  const float* gate;
  const float* up;
  const float* d_out;
  float* d_gate;
  float* d_up;

  __device__ void operator()(int64_t at) const {
    const float4 g = vector_at(gate + at);
    const float4 d = vector_at(d_out + at);
    vector_at(d_gate + at) = d * vector_at(up + at) * each(g, silu_derivative);
    vector_at(d_up + at) = d * each(g, silu);
  }
};

// The grid is [row, columns].
__global__ void __launch_bounds__(threads)
    select_rows(const float* x, int x_width, const int32_t* outputs, int width, float* out) {
  const int64_t row = outputs[blockIdx.x];
  const int column = blockIdx.y * threads + threadIdx.x;
  begin_kernel();
  if (column < width) out[row_start(width) + column] = x[row * x_width + column];
}

__global__ void __launch_bounds__(threads)
    select_backward(const float* d_out, const RowData* rows, int width, float* d_x) {
  const int64_t output = rows[blockIdx.x].output;
  const int column = blockIdx.y * threads + threadIdx.x;
  begin_kernel();
  if (column < width) d_x[row_start(width) + column] = output < 0 ? 0 : d_out[output * width + column];
}

// The tokens that the target does not list are summed separately, since their share may be far below the rounding
// error.
__global__ void __launch_bounds__(loss_threads) cross_entropy(const float* logits, const TargetData* targets, int width,
                                                              int vocabulary, float* losses, float* gradient) {
  const TargetData target = targets[blockIdx.x];
  uint32_t own_entries = 0;  // those whose tokens this thread meets
  for (int i = 0; i < target.count; ++i) own_entries |= (target.entries[i].token % loss_threads == threadIdx.x) << i;
  begin_kernel();
  logits += row_start(width);
  gradient += row_start(width);
  const auto other_logit = [&](int token) {
    float logit = logits[token];
    for (uint32_t left = own_entries; left != 0; left &= left - 1) {
      if (target.entries[__ffs(left) - 1].token == token) logit = -INFINITY;
    }
    return logit;
  };

  constexpr float lowest = -1e30F;
  float largest = lowest;
#pragma unroll 4
  for (int token = threadIdx.x; token < vocabulary; token += loss_threads) largest = fmaxf(largest, other_logit(token));
  largest = block_reduce(largest, Max{}, lowest);
  float others = 0;
#pragma unroll 4
  for (int token = threadIdx.x; token < vocabulary; token += loss_threads)
    others += __expf(other_logit(token) - largest);
  others = block_reduce(others, Sum{});

  const bool listed = lane_index() < target.count;  // each warp works out all the entries
  const Target::Entry entry = listed ? target.entries[lane_index()] : Target::Entry{};
  const float logit = listed ? logits[entry.token] : -INFINITY;
  const float top = fmaxf(largest, warp_reduce(logit, Max{}));
  const float log_total = logf(warp_sum(expf(logit - top)) + others * expf(largest - top));
  const float log_q = logit - top - log_total;
  const float log_others = largest - top + logf(others) - log_total;
  const float factor = others > 0 ? target.weight * (expf(log_others) - target.rest) / others : 0;
#pragma unroll 4
  for (int token = threadIdx.x; token < width; token += loss_threads) {
    gradient[token] = token < vocabulary ? __expf(logits[token] - largest) * factor : 0;
  }
  __syncthreads();
  if (warp_index() != 0) return;
  if (listed) gradient[entry.token] = target.weight * (expf(log_q) - entry.probability);
  const float gain =
      warp_sum(listed ? entry.probability * log_q : 0) + (target.rest > 0 ? target.rest * log_others : 0);
  if (lane_index() == 0) losses[blockIdx.x] = -target.weight * gain;
}

}  // namespace

void enqueue_norm(Value x, const Norm& norm, float* out, Run& run) {
  run.launch(normalize, {dim3(run.rows(x)), threads}, run.at(x), floats_of(norm.scale), norm.epsilon, run.width(x),
             out);
}

void enqueue_copy(Value shape, const float* from, float* to, Run& run) {
  enqueue_map(shape, CopyElements{from, to}, run);
}

void enqueue(const RmsNorm& op, Run& run) { enqueue_norm(op.x, op.norm, run.at(op.out), run); }

void enqueue(const RmsNormBackward& op, Run& run) {
  run.launch(rms_norm_backward, {dim3(run.rows(op.x)), threads}, run.at(op.x), floats_of(op.norm.scale),
             op.norm.epsilon, run.width(op.x), run.at(op.d_out), run.at(op.d_x));
}

void enqueue(const LayerNorm& op, Run& run) {
  run.launch(layer_norm, {dim3(run.rows(op.x)), threads}, run.at(op.x), floats_of(op.norm.scale), floats_of(op.bias),
             op.norm.epsilon, run.width(op.x), run.at(op.out));
}

void enqueue(const Gelu& op, Run& run) {
  enqueue_map(op.out, GeluElements{run.at(op.x), op.form, run.at(op.out)}, run);
}

void enqueue(const Add& op, Run& run) {
  enqueue_map(op.out, AddElements{run.at(op.a), run.at(op.b), run.at(op.out)}, run);
}

void enqueue(const Glu& op, Run& run) {
  enqueue_map(op.out, GluElements{run.at(op.gate), run.at(op.up), run.at(op.out)}, run);
}

void enqueue(const GluBackward& op, Run& run) {
  enqueue_map(op.d_out,
              GluBackwardElements{run.at(op.gate), run.at(op.up), run.at(op.d_out), run.at(op.d_gate), run.at(op.d_up)},
              run);
}

void enqueue(const Select& op, Run& run) {
  const int width = run.width(op.out);
  run.launch(select_rows, {dim3(run.rows(op.out), ceil_div(width, threads)), threads}, run.at(op.x), run.width(op.x),
             run.batch.outputs, width, run.at(op.out));
}

void enqueue(const SelectBackward& op, Run& run) {
  const int width = run.width(op.d_x);
  run.launch(select_backward, {dim3(run.rows(op.d_x), ceil_div(width, threads)), threads}, run.at(op.d_out),
             run.batch.rows, width, run.at(op.d_x));
}

void enqueue(const CrossEntropy& op, Run& run) {
  run.launch(cross_entropy, {dim3(run.rows(op.logits)), loss_threads}, run.at(op.logits), run.batch.targets,
             run.width(op.logits), op.vocabulary, run.at(op.loss), run.at(op.gradient));
}

}  // namespace silt::cuda
