// Checks a model itself, whichever device runs it.
#pragma once

#include "generate/assistant.h"
#include "pocket/fact.h"
#include "qa/check.h"

namespace silt {

// Reads every weight. Fails for a tensor with values that are not numbers or absurdly large, and for a matrix of zeros.
Check check_weights(const ModelFile& file, int threads);

// Asks what even the smallest chat models know.
Check check_known_answers(Assistant& assistant);

// With the facts' pocket published.
Check check_facts(Assistant& assistant, std::span<const Fact> facts);

}  // namespace silt
