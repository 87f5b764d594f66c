// Divides a device's memory at load among weights, programs and states, and offloads weights that do not fit.
#pragma once

#include <climits>
#include <map>
#include <optional>
#include <string>

#include "models/draft_network.h"

namespace silt {

// In bytes of the device's memory, unless stated. The default limits nothing.
struct MemoryBudget {
  static constexpr size_t unlimited = size_t{1} << 60U;

  size_t total = unlimited;  // the sum of the next six
  size_t runtime = 0;        // the driver and its libraries
  size_t weights = 0;
  size_t expert_cache = 0;
  size_t buffers = 0;         // the serving programs, and the buffers that weights are streamed through
  size_t lessons = 0;         // their programs
  size_t states = unlimited;  // the KV cache and recurrent states of replies, lessons and the prompt cache

  size_t needed = 0;        // the least total with which nothing is offloaded or made smaller
  size_t host = 0;          // offloaded weights, in the host's memory
  size_t prompt_cache = 0;  // the default limit of its share of `states`

  int context = INT_MAX;          // the most tokens of one sequence
  bool is_context_final = false;  // memory limits it, and offloading could not raise it
  std::optional<BatchSizes> batch_sizes;
  bool has_draft_network = false;
  std::map<std::string, Offload> offloaded;  // by weight

  bool offloads(Offload kind) const;
  bool offloads_matmuls() const { return offloads(Offload::cpu) || offloads(Offload::streamed); }
};

struct BudgetWishes {
  size_t memory = 0;  // a cap; 0 is all that is free
  int context = 0;    // 0 is as much as fits
  bool teaches = false;
};

// The model and the network may be outlines; the network may be null. Fails, with the sizes, if the model cannot run.
MemoryBudget plan_budget(Backend& backend, const Model& model, const DraftNetwork* network, const BudgetWishes& wishes);

// On one line, for the user.
std::string describe(const MemoryBudget& budget);

// From tokens to samples, without a pocket.
Graph forward_graph(const Model& model);

// A decode batch also has rows without outputs: the accepted drafts that a recurrent state computes again.
inline Capacity serving_capacity(int tokens, int outputs) { return {tokens, outputs, 2 * outputs + 32}; }

}  // namespace silt
