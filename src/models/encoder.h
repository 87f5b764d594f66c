// A model that maps tokens to hidden states, with no LM head: its weights on one backend, and its forward pass.
#pragma once

#include <memory>
#include <span>

#include "graph/graph.h"
#include "models/weights.h"

namespace silt {

class Encoder {
 public:
  // The graph's inputs, either of which may be unset, and the final states.
  struct Values {
    Value offsets;    // added to the token embeddings
    Value rotations;  // of BidirectionalAttention
    Value out;
  };

  virtual ~Encoder() = default;

  int width() const { return embedding_->columns; }
  int vocabulary() const { return embedding_->rows; }
  int context() const { return context_; }
  const WeightTotals& totals() const { return weights_.totals(); }

  // Appends the first `layers` layers, or all. `out` has these rows. A cross-encoder's is the input of logit().
  virtual Values forward(Graph& graph, Rows rows, int layers = INT32_MAX) const = 0;

  // These append a token's row of an input. The segment is 1 in the second text of a pair, and otherwise 0.
  virtual void append_offsets(int /*position*/, int /*segment*/, std::vector<float>& /*rows*/) const {}
  virtual void append_rotations(int /*position*/, std::vector<float>& /*rows*/) const {}

  // A cross-encoder's relevance, from the first token's row of `out`.
  virtual float logit(std::span<const float> /*row*/) const { return 0; }

 protected:
  Encoder(const ModelFile& file, Backend* backend) : weights_(file, backend) {}

  // Calls load_layer() in the scope of each of the first `wanted` of the file's `count` layers, whose names in a folder
  // start with `prefix`. `marker` is a tensor of any layer.
  void load_layers(std::string_view prefix, Names marker, int count, int wanted,
                   const std::function<void()>& load_layer);

  Weights weights_;
  const Weight* embedding_ = nullptr;
  int context_ = 0;
};

// Without a backend it is an outline, as a Model is. The file and the backend must outlive it.
std::unique_ptr<Encoder> load_encoder(const ModelFile& file, Backend* backend, int max_layers = INT32_MAX);

// BERT or Nomic BERT.
std::unique_ptr<Encoder> load_bert(const ModelFile& file, Backend* backend, int max_layers);

}  // namespace silt
