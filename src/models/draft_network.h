// A network that drafts tokens for a model: its MTP head, or a small model with the same tokenizer. Its weights are not
// in the model's totals, so the model has the same fingerprint with and without it. Its state lies behind the model's
// in the same pages, and is forked, cached and swapped with them.
#pragma once

#include "models/model.h"

namespace silt {

class DraftNetwork {
 public:
  struct Values {
    Value input;  // an MTP head's: the hidden state before each of the batch's tokens
    Value state;  // and that of the output rows, the input of its next step
    Value logits;
  };

  virtual ~DraftNetwork() = default;

  const StateShape& state() const { return state_; }  // with the model's
  virtual size_t bytes() const = 0;
  virtual size_t bytes_per_token() const = 0;
  virtual int vocabulary() const = 0;
  virtual std::span<const Layer> layers() const = 0;

  // The width of the hidden states that it reads, and those states, from the model's last residual. 0 if it reads none.
  virtual int input_width() const { return 0; }
  virtual Value hidden_state(Graph& /*graph*/, Value /*residual*/) const { return {}; }

  virtual Values forward(Graph& graph) const = 0;

 protected:
  void lay_out_state();  // which checks the shapes

 private:
  StateShape state_;
};

// That of ModelFile::draft, or else the head in the model's own file; null if there is neither. The backend may be
// null, as for a Model. Both arguments must outlive the result.
std::unique_ptr<DraftNetwork> load_draft_network(const Model& model, Backend* backend);

}  // namespace silt
