// Runs a graph on the GPU: prefill kernel by kernel, decode as a captured CUDA graph for each batch size.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/offload.h"
#include "backend/cuda/runtime/blas.h"
#include "backend/cuda/runtime/staging.h"

namespace silt::cuda {

// What a backend's programs share.
struct Machine {
  Device& device;
  Blas& blas;
  Staging& staging;
  WeightStreamer& streamer;
  const ExpertCache* expert_cache;  // these two only if weights are offloaded to them
  Backend* cpu;
  Type kv_type;
  bool fp8_prefill;
};

std::unique_ptr<Program> make_program(const Machine& machine, const Graph& graph, Capacity capacity);

// The GPU memory of such a program. The graph's weights may be those of an outline.
size_t measure_program(const Machine& machine, const Graph& graph, Capacity capacity);

}  // namespace silt::cuda
