// Matmuls whose matrices stay in host memory. Their weights are streamed to the GPU, or the CPU multiplies.
#pragma once

#include <array>
#include <functional>

#include "backend/backend.h"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {

// The offloaded matrices of a Linear or LinearBackward; none for any other op.
std::vector<const HostMatrix*> streamed_matrices(const Op& op);

bool has_cpu_copy(const Linear& op);

// Double buffering on a second stream. The host enqueues far ahead of the GPU, so an op's matrices are copied while the
// ops before it run.
class WeightStreamer {
 public:
  explicit WeightStreamer(Device& device) : device_(device) {}

  // Makes the buffers large enough for each op of the graph.
  void reserve(const Graph& graph);

  // The kernels that `enqueue` launches find the op's matrices in GPU memory.
  void with_matrices(const Op& op, const std::function<void()>& enqueue);

 private:
  struct Slot {
    Buffer memory;
    Owned<cudaEvent_t, cudaEventDestroy> filled;
    Owned<cudaEvent_t, cudaEventDestroy> used;
  };

  Device& device_;
  Owned<cudaStream_t, cudaStreamDestroy> copies_;
  std::array<Slot, 2> slots_;
  size_t slot_bytes_ = 0;
  size_t next_slot_ = 0;
};

// One fused Linear of a decode batch, as a program of the CPU backend. Decode reads each weight once, and the CPU
// mostly reads its memory faster than the bus would bring it over.
class CpuMatmul {
 public:
  CpuMatmul(Backend& cpu, const Linear& op, const Run& run);

  // Waits for the op's inputs, and uploads its outputs.
  void multiply(Run& run);

 private:
  // One activation, in the GPU's graph and in the CPU's.
  struct Transfer {
    Value on_gpu;
    Value on_cpu;
    Buffer pinned;

    float* floats() const { return reinterpret_cast<float*>(pinned.get()); }
  };

  void make_room(int rows);
  const Weight* copy_parameters(const Weight* weight);

  Backend& cpu_;
  Device& device_;
  std::vector<std::unique_ptr<Weight>> parameters_;
  Graph graph_;
  std::vector<Transfer> inputs_;
  std::vector<Transfer> outputs_;
  std::unique_ptr<Program> program_;
  int capacity_ = 0;  // in rows
};

}  // namespace silt::cuda
