// What --json prints. Scripts depend on these fields: add to them, and keep them.
#pragma once

#include "cli/options.h"
#include "generate/reply.h"
#include "learn/estimate.h"
#include "learn/learner.h"

namespace silt {

// Medians over the repeats. A rate that was not measured is 0.
struct BenchResult {
  double prefill_tokens_per_second = 0;
  double decode_tokens_per_second = 0;
  double decode_bytes_per_second = 0;
  double check_cost = 0;  // of a step that checks drafts, in plain steps
  double cycle_cost = 0;  // the same, with the draft head or model making them
  size_t peak_bytes = 0;
  std::optional<double> expert_hit_rate;  // in decode, if the experts are offloaded
};

// With the keys and values of --kv-cache and F32 recurrent states, as the fast backends keep them.
struct MemoryNeeds {
  size_t per_sequence = 0;
  size_t per_token = 0;
  int context = 0;
  size_t total = 0;  // the weights, and one sequence that fills the context
  std::optional<MemoryBudget> budget;
  std::string refusal;  // why there is no budget
};

struct ExportResult {
  std::string path;
  size_t bytes = 0;
  size_t facts = 0;
  std::optional<std::vector<Fact>> lost;  // if they were asked
};

void print_json(const ExportResult& result);
void print_json(const Reply& reply, const Prompt& prompt, const Backend& backend);
void print_json(const BenchResult& result, const BenchOptions& options, const Backend& backend);
void print_json(const ModelFile& file, const Model& model, const MemoryNeeds& memory, size_t facts);
void print_json(const LessonOutcome& outcome, const Document& document);
void print_json(const Document& document, const LessonEstimate& estimate);
void print_json(const std::vector<Fact>& facts, const std::vector<Fact>& waiting);
void print_json_forgotten(const std::vector<Fact>& facts);
void print_json_tokens(std::span<const int32_t> tokens);
void print_json_path(const Path& path);

}  // namespace silt
