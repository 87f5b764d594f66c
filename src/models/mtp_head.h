// The multi-token prediction (MTP) head of Qwen3.5 and Qwen4: one more layer, which takes the model's hidden state at a
// position and the next token, and predicts the token after that.
#pragma once

#include "models/draft_network.h"

namespace silt {

class MtpHead final : public DraftNetwork {
 public:
  struct Layout;

  // Whether the file holds a head, and no model.
  static bool is_alone_in(const ModelFile& file);

  // Null if the file is the model's and has no head. A config may announce one that it lacks, so the tensors decide.
  static std::unique_ptr<MtpHead> load(const ModelFile& file, Backend* backend, const Model& model);

  MtpHead(const ModelFile& file, const Layout& layout, Backend* backend, const Model& model);

  size_t bytes() const override { return weights_.totals().bytes; }
  size_t bytes_per_token() const override;
  int vocabulary() const override { return model_.vocabulary(); }
  std::span<const Layer> layers() const override { return {&layer_, 1}; }
  int input_width() const override { return model_.width() * model_.streams(); }
  Value hidden_state(Graph& graph, Value residual) const override;
  Values forward(Graph& graph) const override;

 private:
  const Model& model_;
  Weights weights_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  const Weight* from_embedding_ = nullptr;  // the two halves of the input projection (eh_proj)
  const Weight* from_hidden_ = nullptr;
  Layer layer_;
  Connection last_connection_;
};

}  // namespace silt
