// Gathers the ops of a chain, and launches it.
#include "backend/cuda/chain/chain.h"

#include "backend/cuda/chain/shared_memory.h"
#include "backend/cuda/chain/tiling.h"
#include "backend/cuda/chain/wiring.h"

namespace silt::cuda {
namespace {

bool has_few_rows(Value value, const Run& run) {
  return run.rows(value) > 0 && run.rows(value) <= max_chained_rows && run.split_rows(value) == run.rows(value);
}

std::vector<ChainedMatmul> plan_matmuls(const Op& op, Run& run) {
  if (const auto* experts = std::get_if<Experts>(&op)) return plan_matmuls(*experts, run);
  std::vector<ChainedMatmul> matmuls;
  if (const auto* linear = std::get_if<Linear>(&op); linear != nullptr && has_few_rows(linear->x, run)) {
    for (int first = 0; first < std::ssize(linear->segments); first += Matmul::max_segments)
      matmuls.push_back(plan_matmul(describe_matmul(*linear, first, run), run.device));
  } else if (const auto* read = std::get_if<ReadStreams>(&op); read != nullptr && has_few_rows(read->x, run)) {
    if (const auto fused = describe_read(*read, run)) matmuls.push_back(plan_matmul(*fused, run.device));
  }
  return matmuls;
}

// Each split-K group's columns must lie in one stream, with a warp for each of their chunks and for every two of the
// stream's.
bool try_fusing_write(const StreamWrite& write, ChainedMatmul& matmul, const Device& device) {
  const int split_groups = ceil_div(matmul.input.chunks(), matmul.split_chunks);
  if (write.streams == 1 || write.x == nullptr || write.gates == nullptr || write.normed != matmul.input.x ||
      matmul.input.norm_scale != nullptr || matmul.matrices > 1 || matmul.residual != nullptr ||
      write.width % (matmul.split_chunks * chunk_columns) != 0 || matmul.split_chunks > consumer_warps ||
      write.width > 2 * consumer_warps * chunk_columns ||
      split_groups * std::ssize(assignments_of(matmul)) > device.sm_count())
    return false;
  matmul = assign_tiles(matmul, split_groups, device.sm_count());
  matmul.write = {write, nullptr, nullptr, FastDivisor(write.width / chunk_columns)};
  matmul.input.x = nullptr;  // no block reads it
  return true;
}

// The gate of a shared expert, which is a WriteStreams of one stream, joins the epilogue of the matmul before it.
bool try_fusing_gate(const WriteStreams& op, ChainedMatmul& matmul, const Run& run) {
  TileAssignment& segment = matmul.segments[0];
  if (op.streams != 1 || op.norm || !op.gates || op.gain != 1 || run.last_uses[op.y.id] != run.next_index() ||
      segment.out != run.at(op.y) || segment.bias != nullptr || assignments_of(matmul).size() > 1 ||
      matmul.matrices > 1 || matmul.residual != nullptr || matmul.input.norm_scale != nullptr ||
      matmul.streams != nullptr || matmul.sums_experts || matmul.write.y != nullptr)
    return false;
  matmul.row_gates = run.at(op.gates);
  matmul.residual = run.at(op.x);
  segment.out = run.at(op.out);
  return true;
}

// Moves the next op from the run into the chain. Another WriteStreams is fused with the matmul after it.
bool try_adding(std::vector<ChainedMatmul>& matmuls, ChainedExperts& experts, Run& run) {
  const auto* write = std::get_if<WriteStreams>(&run.later.front());
  if (write != nullptr && !matmuls.empty() && try_fusing_gate(*write, matmuls.back(), run)) {
    run.later = run.later.subspan(1);
    return true;
  }
  const size_t ops = write != nullptr ? 2 : 1;
  if (run.later.size() < ops) return false;
  const auto* routed = std::get_if<Experts>(&run.later[ops - 1]);
  if (routed != nullptr && experts.logits != nullptr) return false;
  std::vector<ChainedMatmul> added = plan_matmuls(run.later[ops - 1], run);
  if (added.empty() || matmuls.size() + added.size() > max_chain_length) return false;
  if (write != nullptr && !try_fusing_write(describe_write(*write, run), added.front(), run.device)) return false;
  if (!std::ranges::all_of(added, [&](const ChainedMatmul& matmul) { return fits(matmul, run.device); })) return false;
  if (routed == nullptr)
    matmuls.empty() ? spare_late_blocks(added.front(), run.device) : move_aside(added.front(), matmuls.back());
  added.insert(added.begin(), matmuls.begin(), matmuls.end());
  if (max_polled_bytes(added) > polled_arena_bytes) return false;
  if (routed != nullptr) {
    experts = {.logits = run.at(routed->logits),
               .gate_up = static_cast<int>(matmuls.size()),
               .count = run.width(routed->logits),
               .used = routed->used,
               .normalized = routed->normalized,
               .hidden_tiles = FastDivisor(routed->hidden() / tile_rows),
               .gate_up_step = routed->gate_row(1) / tile_rows};
  }
  matmuls = std::move(added);
  run.later = run.later.subspan(ops);
  return true;
}

// The outputs of these ops that later ops read.
std::set<const float*> live_outputs(std::span<const Op> ops, const Run& run) {
  std::set<const float*> outputs;
  for (const Op& op : ops) {
    for (const Value value : operands(op).writes) {
      if (run.last_uses[value.id] >= run.next_index()) outputs.insert(run.at(value));
    }
  }
  return outputs;
}

}  // namespace

bool try_chain(Run& run) {
  if (run.dry_run) return false;  // the unfused kernels need more scratch memory
  const std::span<const Op> ops = run.later;
  std::vector<ChainedMatmul> matmuls;
  ChainedExperts experts{};
  while (!run.later.empty() && try_adding(matmuls, experts, run)) continue;
  if (matmuls.empty()) return false;

  std::byte* polled_arena = run.polled_arenas + (run.stale_polled.data() == run.polled_arenas ? polled_arena_bytes : 0);
  Scratch polled(polled_arena);
  connect(matmuls, experts, live_outputs(ops.first(ops.size() - run.later.size()), run), polled);
  const int codebooks_at = shared_budget(run.device) - codebook_bytes(matmuls);
  Chain chain{.count = static_cast<int>(matmuls.size()),
              .experts = experts,
              .slots = FastDivisor(lay_out(matmuls, codebooks_at)),
              .codebooks_at = codebooks_at,
              .codebook_bytes = codebook_bytes(matmuls),
              .polled = {polled_arena, polled.peak()},
              .stale_polled = run.stale_polled};
  run.stale_polled = chain.polled;
  std::ranges::copy(matmuls, chain.matmuls);
  const auto next = std::ranges::find_if(run.later, [](const Op& op) { return std::holds_alternative<Linear>(op); });
  if (next != run.later.end() && has_few_rows(std::get<Linear>(*next).x, run))
    spare_late_blocks(chain.matmuls[chain.count] = plan_matmuls(*next, run).front(), run.device);
  enqueue_chain(chain, shared_budget(run.device), run);
  return true;
}

}  // namespace silt::cuda
