// An embedding model or a reranker on a device: from texts to vectors, or to scores against a query.
#pragma once

#include <functional>
#include <mutex>

#include "embedding/pooler.h"
#include "engine/placement.h"

namespace silt {

struct EmbeddingOptions {
  bool truncate = true;                // otherwise a long input throws PromptTooLong
  int dimensions = 0;                  // keeps only the first so many, as for a Matryoshka model; 0 keeps all
  std::string prompt_name;             // one of the model's own prefixes; empty means its default, if it has one
  std::function<void()> before_batch;  // may throw, to give up
};

struct Encoded {
  std::vector<float> values;  // an embedding of length 1, or one score
  int tokens = 0;
  bool truncated = false;
};

// Safe to use from several threads, whose batches take turns.
class Embedder {
 public:
  // Only "auto" ever passes over a device, and it says why through `note`. The file must outlive this.
  Embedder(const ModelFile& file, const Placement& placement, const Note& note);

  bool reranks() const { return config_.reranks; }
  int width() const { return encoder_->width(); }
  int max_tokens() const { return config_.max_tokens; }  // of an input
  const WeightTotals& totals() const { return encoder_->totals(); }
  const Backend& backend() const { return *backend_; }

  // The results are in the order of the inputs. Each fails for a model of the other kind.
  std::vector<Encoded> embed(std::span<const std::string> texts, const EmbeddingOptions& options);
  std::vector<Encoded> rerank(const std::string& query, std::span<const std::string> documents,
                              const EmbeddingOptions& options);

 private:
  void load_on(std::string_view device, const ModelFile& file, const Placement& placement);
  void probe(const ModelFile& file, int threads);
  std::string prompt(const EmbeddingOptions& options) const;
  std::vector<Encoded> pool(std::span<const EncoderInput> inputs, const EmbeddingOptions& options);

  EmbeddingConfig config_;
  std::optional<InputTokenizer> tokenizer_;
  std::mutex turnstile_;  // held while waiting for the device, so that its last user cannot take it again at once
  std::mutex device_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Encoder> encoder_;
  std::optional<Pooler> pooler_;
};

}  // namespace silt
