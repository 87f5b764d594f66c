#include "models/draft_network.h"

#include "base/error.h"
#include "models/mtp_head.h"

namespace silt {
namespace {

class DraftModel final : public DraftNetwork {
 public:
  DraftModel(const ModelFile& file, Backend* backend, const Model& target) : target_(target), own_(file, backend) {
    for (const Layer& layer : own_.layers()) {
      const auto* block = std::get_if<AttentionBlock>(&layer.mixer);
      if (block != nullptr && block->indexer && own_.context() < target.context()) {
        fail("{} has an indexer for {} tokens, and the model's context is {}", file.path.string(), own_.context(),
             target.context());
      }
    }
    lay_out_state();
  }

  size_t bytes() const override { return own_.totals().bytes; }
  size_t bytes_per_token() const override { return own_.totals().bytes_per_token; }
  int vocabulary() const override { return own_.vocabulary(); }
  std::span<const Layer> layers() const override { return own_.layers(); }

  Values forward(Graph& graph) const override {
    graph.state = target_.state();
    Value x = own_.embed(graph);
    for (const Layer& layer : own_.layers()) x = silt::forward(graph, layer, x).out;
    return {.logits = own_.head(graph, x)};
  }

 private:
  const Model& target_;
  Model own_;
};

}  // namespace

void DraftNetwork::lay_out_state() {
  Graph graph;
  forward(graph);
  state_ = graph.state;
}

std::unique_ptr<DraftNetwork> load_draft_network(const Model& model, Backend* backend) {
  const ModelFile& own = model.file();
  if (own.draft && !MtpHead::is_alone_in(*own.draft)) return std::make_unique<DraftModel>(*own.draft, backend, model);
  return MtpHead::load(own.draft ? *own.draft : own, backend, model);
}

}  // namespace silt
