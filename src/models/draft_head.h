// Qwen3.5's multi-token prediction (MTP) head: one more layer, which predicts the token after the next. Its weights are
// excluded from the model's totals, so the model has the same fingerprint with and without it.
#pragma once

#include "models/model.h"

namespace silt {

class DraftHead {
 public:
  struct Values {
    Value state;  // the output rows' hidden states, the input of the next draft step
    Value logits;
  };

  // A config may announce a head that the file lacks, so this checks the tensors.
  static bool is_in(const ModelFile& file, const Model& model);

  // The backend may be null, as for a Model. All three arguments must outlive the head.
  DraftHead(const ModelFile& file, Backend* backend, const Model& model);

  // The model's state, followed by the head's KV cache.
  const StateShape& state() const { return state_; }
  size_t bytes() const { return weights_.totals().bytes; }
  size_t bytes_per_token() const;

  // A row of `states` is the model's final hidden state at a position, and the batch's token is the one after it.
  Values forward(Graph& graph, Value states) const;

 private:
  const Model& model_;
  Weights weights_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  const Weight* from_embedding_ = nullptr;  // the two halves of the input projection (eh_proj)
  const Weight* from_hidden_ = nullptr;
  Layer layer_;
  Norm last_norm_;
  StateShape state_;
};

}  // namespace silt
