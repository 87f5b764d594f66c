#include "backend/cuda/chain/wiring.h"

#include <bitset>
#include <map>

namespace silt::cuda {
namespace {

size_t split_sum_count(const ChainedMatmul& matmul) {
  return matmul.split_groups > 1 ? static_cast<size_t>(matmul.split_groups) * matmul.rows.value * matmul.sum_columns
                                 : 0;
}

size_t input_count(const ChainedMatmul& matmul) {
  return static_cast<size_t>(matmul.rows.value) * matmul.input.columns;
}

// Calls visit(output, its polled buffer, its element count) for each output of a matmul.
template <class Visit>
void each_output(ChainedMatmul& matmul, Visit visit) {
  const auto rows = static_cast<size_t>(matmul.rows.value);
  for (TileAssignment& assignment : assignments_of(matmul))
    visit(assignment.out, assignment.polled, rows * assignment.matrix.rows);
  if (matmul.write.y == nullptr) return;
  visit(matmul.write.normed, matmul.write.normed_polled, input_count(matmul));
  visit(matmul.write.out, matmul.write.out_polled, input_count(matmul));
}

std::vector<const float**> inputs_of(std::span<ChainedMatmul> matmuls, int index, ChainedExperts& experts) {
  ChainedMatmul& matmul = matmuls[index];
  std::vector<const float**> inputs{&matmul.input.x, &matmul.residual,    &matmul.row_gates, &matmul.streams,
                                    &matmul.write.x, &matmul.write.gates, &matmul.write.y};
  if (index == experts.gate_up) inputs.push_back(&experts.logits);
  return inputs;
}

// It goes backwards, because the memory plan reuses addresses.
void route(std::span<ChainedMatmul> matmuls, ChainedExperts& experts, std::set<const float*> live, Scratch& polled) {
  std::vector<const float**> readers;
  for (auto index = static_cast<int>(matmuls.size()); index-- > 0;) {
    ChainedMatmul& matmul = matmuls[index];
    each_output(matmul, [&](float*& out, float*& own_polled, size_t count) {
      for (const float** reader : readers) {
        if (*reader != out) continue;
        if (own_polled == nullptr) own_polled = polled.take<float>(static_cast<int64_t>(count));
        *reader = own_polled;
      }
      if (live.erase(out) == 0) out = nullptr;
    });
    if (matmul.split_groups > 1) matmul.split_sums = polled.take<float>(static_cast<int64_t>(split_sum_count(matmul)));
    std::ranges::copy(inputs_of(matmuls, index, experts), std::back_inserter(readers));
  }
}

// An output that outlives the chain may overwrite what an earlier matmul reads from outside it. A block that has a
// matmul's whole output knows that this matmul is done, and so are those that it knew of. Otherwise it needs a barrier.
void place_barriers(std::span<ChainedMatmul> matmuls, ChainedExperts& experts, Scratch& polled) {
  using Indices = std::bitset<max_chain_length>;
  std::map<const float*, Indices> done_by;  // each polled buffer
  Indices read_outside;
  bool has_write = false;
  for (int index = 0; index < std::ssize(matmuls); ++index) {
    ChainedMatmul& matmul = matmuls[index];
    const auto source = done_by.find(matmul.input.x);
    Indices done = source == done_by.end() ? Indices() : source->second;
    has_write = has_write || matmul.write.y != nullptr;
    const bool needs_barrier = has_write || matmul.row_gates != nullptr || (read_outside & ~done).any();
    for (const float** input : inputs_of(matmuls, index, experts)) {
      if (*input != nullptr && !done_by.contains(*input)) read_outside.set(index);
    }
    done.set(index, assignments_of(matmul).size() == 1);
    each_output(matmul, [&](float*& out, float*& own_polled, size_t /*count*/) {
      if (own_polled != nullptr) done_by[own_polled] = done;
      if (out != nullptr && needs_barrier && matmul.arrivals == nullptr) matmul.arrivals = polled.take<uint32_t>(2);
    });
  }
}

}  // namespace

size_t max_polled_bytes(std::span<ChainedMatmul> matmuls) {
  size_t bytes = 0;
  for (ChainedMatmul& matmul : matmuls) {
    bytes += split_sum_count(matmul) * sizeof(float) + 2 * Scratch::alignment;
    if (&matmul == &matmuls.back()) break;
    each_output(matmul, [&](float*, float*, size_t count) { bytes += count * sizeof(float) + Scratch::alignment; });
  }
  return bytes;
}

void connect(std::span<ChainedMatmul> matmuls, ChainedExperts& experts, std::set<const float*> live, Scratch& polled) {
  route(matmuls, experts, std::move(live), polled);
  place_barriers(matmuls, experts, polled);
}

}  // namespace silt::cuda
