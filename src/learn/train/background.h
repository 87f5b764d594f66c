// What unrelated text looks like inside a model. It is measured once, and is the same for every lesson.
#pragma once

#include "learn/common/trigger.h"

namespace silt {

// A Gaussian prior on a router's weights. Its covariance is the inverse of the rows' second moment, which amounts to
// whitening, and is wide along two directions that stand in for the bias that these MLPs lack.
struct RouterPrior {
  Matrix inverse_moment;
  std::vector<float> centre;  // the rows' mean
  std::vector<float> bias;    // scores 1 on the trigger's kind of token
  std::vector<float> veto;    // scores 0 at the end of a turn and 1 elsewhere; all zeros for subjects
};

// A trained passage of no consequence. Values learn to give way to it when it comes later in a conversation.
struct Decoy {
  std::string reply;
  std::vector<float> marker;
  std::vector<float> value;  // all zeros if the model could not learn it

  bool is_failed() const { return dot(value, value) == 0; }
};

// Inputs of a layer's MLP, in BF16.
struct BackgroundRows {
  HostTensor turn_ends;
  HostTensor words;  // every other kind of token
  RouterPrior prior;
  Matrix openings;  // in F32, and not cached
};

struct Background {
  std::array<BackgroundRows, pocket_layers> layers;

  // Those of the routers' turn ends that close a system prompt or a reply. A marker there would reach every later
  // question.
  HostTensor other_ends;

  // For selectors, at the values' layer.
  Matrix selector_whitening;         // the inverse second moment, mostly of turns' ends
  std::vector<float> selector_bias;  // scores 1 on every row, marked or not
  std::vector<float> selector_veto;
  HostTensor marked;           // ends of turns with a long marker, in BF16
  std::vector<float> neutral;  // the mean residual at a turn's end, of length 1
  float residual_length = 0;

  std::vector<Decoy> decoys;

  const BackgroundRows& rows(Trigger trigger) const { return layers[slot_of(trigger)]; }
  const RouterPrior& prior(Trigger trigger) const { return rows(trigger).prior; }
};

// From the cache, or else measured and cached.
Background prepare_background(ModelRunner& runner);

}  // namespace silt
