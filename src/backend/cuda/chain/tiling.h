// Assigns the tiles of a chain's matmuls to thread blocks.
#pragma once

#include "backend/cuda/chain/chain.h"

namespace silt::cuda {

ChainedMatmul assign_tiles(ChainedMatmul matmul, int split_groups, int blocks);

ChainedMatmul plan_matmul(const Matmul& source, const Device& device);
ChainedMatmul plan_matmul(const StreamRead& read, const Device& device);
std::vector<ChainedMatmul> plan_matmuls(const Experts& op, Run& run);  // two, or none if a chain cannot take them

void spare_late_blocks(ChainedMatmul& matmul, const Device& device);
void move_aside(ChainedMatmul& matmul, const ChainedMatmul& before);

}  // namespace silt::cuda
