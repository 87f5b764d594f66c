// Runs a graph on the GPU: prefill kernel by kernel, decode as a captured CUDA graph for each batch size.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/runtime/blas.h"
#include "backend/cuda/runtime/device.h"

namespace silt::cuda {

std::unique_ptr<Program> make_program(Device& device, Blas& blas, const Graph& graph, Capacity capacity);

}  // namespace silt::cuda
