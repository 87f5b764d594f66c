#include "backend/cuda/offload.h"

#include <algorithm>
#include <bit>

namespace silt::cuda {
namespace {

size_t slot_share(const HostMatrix* weight) { return round_up(weight->matrix.bytes(), Scratch::alignment); }

}  // namespace

std::vector<const HostMatrix*> streamed_matrices(const Op& op) {
  std::vector<const HostMatrix*> matrices;
  const auto gather = [&](const auto& segments) {
    for (const auto& segment : segments) {
      if (const HostMatrix* matrix = as_offloaded(segment.weight)) matrices.push_back(matrix);
    }
  };
  if (const auto* linear = std::get_if<Linear>(&op)) gather(linear->segments);
  if (const auto* backward = std::get_if<LinearBackward>(&op)) gather(backward->segments);
  return matrices;
}

bool has_cpu_copy(const Linear& op) { return as_offloaded(op.segments.front().weight)->on_cpu != nullptr; }

void WeightStreamer::reserve(const Graph& graph) {
  size_t largest = 0;
  for (const Op& op : graph.ops) {
    size_t bytes = 0;
    for (const HostMatrix* weight : streamed_matrices(op)) bytes += slot_share(weight);
    largest = std::max(largest, bytes);
  }
  if (largest <= slot_bytes_) return;
  if (!copies_) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    copies_.reset(stream);
  }
  for (Slot& slot : slots_) slot = {device_.allocate(largest, "streamed weights"), make_event(), make_event()};
  slot_bytes_ = largest;
  device_.wait();  // the memory was allocated in the order of the other stream
}

void WeightStreamer::with_matrices(const Op& op, const std::function<void()>& enqueue) {
  constexpr std::string_view action = "stream weights to the GPU";
  const Slot& slot = slots_[next_slot_++ % slots_.size()];
  check(cudaStreamWaitEvent(copies_.get(), slot.used.get()), action);
  std::byte* to = slot.memory.get();
  for (const HostMatrix* weight : streamed_matrices(op)) {
    check(cudaMemcpyAsync(to, weight->memory.get(), weight->matrix.bytes(), cudaMemcpyHostToDevice, copies_.get()),
          action);
    weight->matrix.packed_blocks = to;
    to += slot_share(weight);
  }
  check(cudaEventRecord(slot.filled.get(), copies_.get()), action);
  check(cudaStreamWaitEvent(device_.stream(), slot.filled.get()), action);
  enqueue();
  check(cudaEventRecord(slot.used.get(), device_.stream()), action);
}

CpuMatmul::CpuMatmul(Backend& cpu, const Linear& op, const Run& run) : cpu_(cpu), device_(run.device) {
  const auto input = [&](Value value) { return inputs_.emplace_back(value, graph_.input(run.width(value))).on_cpu; };
  Value x = input(op.x);
  if (op.norm) x = graph_.rms_norm(x, {copy_parameters(op.norm->scale), op.norm->epsilon});
  std::vector<Linear::Segment> segments;
  segments.reserve(op.segments.size());
  for (const Linear::Segment& segment : op.segments) {
    segments.push_back({as_offloaded(segment.weight)->on_cpu.get(), copy_parameters(segment.bias)});
  }
  std::vector<Value> products = graph_.linear(x, std::move(segments));
  if (op.glu) products = {graph_.glu(products[0], products[1])};
  if (op.residual) products = {graph_.add(input(op.residual), products[0])};
  for (size_t index = 0; index < products.size(); ++index) {
    outputs_.push_back({op.glu ? op.glu : op.segments[index].out, graph_.result(products[index])});
  }
}

const Weight* CpuMatmul::copy_parameters(const Weight* weight) {
  if (weight == nullptr) return nullptr;
  std::vector<float> values(static_cast<size_t>(weight->rows) * weight->columns);
  device_.download(values.data(), floats_of(weight), values.size() * sizeof(float));
  const HostTensor tensor = make_tensor(weight->name, {weight->rows, weight->columns}, values);
  return parameters_.emplace_back(cpu_.load(tensor, Use::parameters)).get();
}

void CpuMatmul::make_room(int rows) {
  if (rows <= capacity_) return;
  const auto capacity = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  program_ = cpu_.compile(graph_, {capacity, 1});
  device_.wait();  // a copy may still be reading the old buffers
  for (std::vector<Transfer>* transfers : {&inputs_, &outputs_}) {
    for (Transfer& each : *transfers) {
      const size_t bytes = sizeof(float) * capacity * graph_.width(each.on_cpu);
      each.pinned = device_.allocate_on_host(round_up(bytes, Scratch::alignment), "the CPU's matmuls");
    }
  }
  capacity_ = capacity;
}

void CpuMatmul::multiply(Run& run) {
  const int rows = run.rows(inputs_.front().on_gpu);
  if (rows == 0) return;
  make_room(rows);
  for (const Transfer& input : inputs_) enqueue_copy(input.on_gpu, run.at(input.on_gpu), input.floats(), run);
  device_.wait();
  for (const Transfer& input : inputs_)
    program_->write(input.on_cpu, {input.floats(), static_cast<size_t>(rows) * run.width(input.on_gpu)});
  program_->submit({.role = Role::decode, .spans = {{.rows = rows}}});
  for (const Transfer& output : outputs_) {
    std::ranges::copy(program_->read(output.on_cpu), output.floats());
    enqueue_copy(output.on_gpu, output.floats(), run.at(output.on_gpu), run);
  }
}

}  // namespace silt::cuda
