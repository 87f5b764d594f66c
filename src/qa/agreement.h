// Compares a device with the reference backend on a model's own weights, over a prefill and some decode steps.
#pragma once

#include "engine/engine.h"
#include "qa/check.h"

namespace silt {

// The reference's values. Each has a row for each token.
struct Trace {
  std::vector<int32_t> tokens;
  std::vector<std::vector<float>> stream;  // before each layer, and after the last
  std::vector<float> logits;
};

// Takes the first few dozen of the tokens.
Trace trace_reference(const ModelFile& file, std::vector<int32_t> tokens, int threads);

// Each layer is given the reference's input, so that an error shows in the layer that makes it.
Check compare_layers(Engine& engine, const Trace& reference);

// Through the serving program.
Check compare_logits(Engine& engine, const Trace& reference);

}  // namespace silt
