// A decoder's weights on one backend, and its forward pass, which appends ops to a graph.
#pragma once

#include <span>
#include <string>

#include "models/blocks.h"

namespace silt {

class Model {
 public:
  // Without a backend it is an outline, which checks the whole file and reads next to none of it. `only_layers`
  // makes a shorter model of those layers. The file and the backend must outlive the model.
  Model(const ModelFile& file, Backend* backend, std::span<const int> only_layers = {});

  const ModelFile& file() const { return weights_.file(); }
  const std::string& architecture() const { return architecture_; }
  int width() const { return embedding_->columns; }
  int streams() const { return last_connection_.streams; }  // a row of the residual holds this many widths
  int vocabulary() const { return head_->rows; }
  int context() const { return context_; }
  std::span<const Layer> layers() const { return layers_; }
  const StateShape& state() const { return state_; }
  const WeightTotals& totals() const { return weights_.totals(); }
  uint64_t fingerprint() const { return weights_.fingerprint().whole(); }  // the first call may read the whole file
  uint64_t sampled_fingerprint() const { return weights_.fingerprint().sampled(); }

  Value embed(Graph& graph) const;

  // Layers from `begin` to before `end`. Graphs of any layers can share one sequence's state.
  Value run_layers(Graph& graph, Value x, int begin, int end) const;
  LayerValues run_layer(Graph& graph, Value x, int index, const Widening& widening = {}) const;

  // The logits of the batch's output rows.
  Value head(Graph& graph, Value x) const;
  const Connection& last_connection() const { return last_connection_; }
  const Weight* embedding() const { return embedding_; }
  const Weight* head_matrix() const { return head_; }

 private:
  void load_embedding_and_head(const ModelConfig& config, const ModelFile& file);
  void check_shapes(const ModelFile& file);

  Weights weights_;
  std::string architecture_;
  int context_ = 0;
  const Weight* embedding_ = nullptr;
  std::vector<Layer> layers_;
  Connection last_connection_;
  const Weight* head_ = nullptr;
  std::vector<StateShape> state_before_;  // by layer
  StateShape state_;
};

}  // namespace silt
