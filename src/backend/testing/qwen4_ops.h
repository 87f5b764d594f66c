// The ops of Qwen4 and of mixtures of experts, with seeded random weights and still to be given their operands.
#pragma once

#include "backend/ngrams.h"
#include "backend/testing/rig.h"

namespace silt::testing {

struct ExpertsShape {
  int count;
  int used;
  int width;
  int hidden;
  bool fused = false;  // gate and up are one matrix
  bool normalized = true;
};

// The down matrix is Q8_0 where its rows are not whole blocks of `type`.
Experts random_experts(Rig& rig, const ExpertsShape& shape, Type type);

SelectBlocks random_indexer(Rig& rig, int heads, int head_size, int block_tokens, int budget);

// Of triples, in two shards; 32 wide.
NgramTable random_ngram_table(int32_t end_token);

}  // namespace silt::testing
