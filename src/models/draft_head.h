// Qwen3.5's multi-token prediction head: one more layer, which guesses the token after the next. Its weights are no
// part of the model's totals, so the model has one fingerprint with and without it.
#pragma once

#include "models/model.h"

namespace silt {

class DraftHead {
 public:
  struct Values {
    Value state;  // of the output rows; what a further draft goes on from
    Value logits;
  };

  // Settings may announce a head that the file has lost, so this goes by the tensors.
  static bool is_in(const ModelFile& file, const Model& model);

  // The backend may be none, as for a Model. All three must outlive the head.
  DraftHead(const ModelFile& file, Backend* backend, const Model& model);

  // The model's, and after it the head's keys and values.
  const StateShape& state() const { return state_; }
  size_t bytes() const { return weights_.totals().bytes; }
  size_t bytes_per_token() const;

  // A row of `states` is the model's final state at a position, and the batch's token is the one after it.
  Values forward(Graph& graph, Value states) const;

 private:
  const Model& model_;
  Weights weights_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  const Weight* from_embedding_ = nullptr;  // the two halves of the matrix that joins them
  const Weight* from_hidden_ = nullptr;
  Layer layer_;
  Norm last_norm_;
  StateShape state_;
};

}  // namespace silt
