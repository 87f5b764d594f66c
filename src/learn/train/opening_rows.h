// The tokens that prompts open with. A neuron that is open on one of them changes every reply.
//
// The first token is an attention sink, whose massive activations make its row unlike any other. Nothing that was
// fitted to ordinary rows can be trusted there: even the stand-in for a bias may have the wrong sign.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

// Inputs of that slot's MLP: for the chat template's openings, and for first tokens of raw prompts. Row 0 is a sink.
Matrix measure_opening_rows(ModelRunner& runner, int slot);

// Changes the weights until every row scores at least half the margin below 0, by Kaczmarz's method. Each step is the
// one that disturbs ordinary rows least, whose inverse second moment is given.
void keep_shut(std::vector<float>& weights, const Matrix& rows, const Matrix& inverse_moment, float margin);

}  // namespace silt
