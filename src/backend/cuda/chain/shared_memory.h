// The shared memory of a chain's blocks.
#pragma once

#include "backend/cuda/chain/chain.h"

namespace silt::cuda {

int shared_budget(const Device& device);
bool fits(const ChainedMatmul& matmul, const Device& device);
int codebook_bytes(std::span<const ChainedMatmul> matmuls);

// Lays it out: the ring buffer, then each matmul's factors, operand and sums. Returns the ring's slot count.
int lay_out(std::span<ChainedMatmul> matmuls, int budget);

}  // namespace silt::cuda
