#include "backend/testing/qwen4_ops.h"

namespace silt::testing {

Experts random_experts(Rig& rig, const ExpertsShape& shape, Type type) {
  Experts op{.used = shape.used, .normalized = shape.normalized};
  op.gate = rig.matrix(type, shape.count * shape.hidden * (shape.fused ? 2 : 1), shape.width);
  op.up = shape.fused ? op.gate : rig.matrix(type, shape.count * shape.hidden, shape.width);
  const bool fits = shape.hidden % info(type).block_elements == 0;
  op.down = rig.matrix(fits ? type : Type::q8_0, shape.count * shape.width, shape.hidden);
  return op;
}

SelectBlocks random_indexer(Rig& rig, int heads, int head_size, int block_tokens, int budget) {
  return {.heads = heads,
          .head_size = head_size,
          .block_tokens = block_tokens,
          .budget = budget,
          .context = 1 << 14,
          .q_norm = rig.norm(head_size),
          .k_norm = rig.norm(head_size),
          .frequencies = rig.attention({1, 1, head_size, head_size / 2, false, false}).frequencies};
}

NgramTable random_ngram_table(int32_t end_token) {
  std::mt19937 random(4);
  return {{random_tensor(random, Type::bf16, 100, 8, 1), random_tensor(random, Type::f32, 140, 8, 1)},
          {23703573157769, 20109073645365, 8052911324071},
          {53, 59, 61, 67},
          {0, 53, 112, 173},
          end_token};
}

}  // namespace silt::testing
