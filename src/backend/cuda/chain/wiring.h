// Connects a chain's matmuls with polled buffers.
#pragma once

#include <set>

#include "backend/cuda/chain/chain.h"

namespace silt::cuda {

size_t max_polled_bytes(std::span<ChainedMatmul> matmuls);

// Of the outputs, only the `live` ones are still written to their own addresses.
void connect(std::span<ChainedMatmul> matmuls, ChainedExperts& experts, std::set<const float*> live, Scratch& polled);

}  // namespace silt::cuda
