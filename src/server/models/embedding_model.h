// A loaded embedding model or reranker. Its requests compute on their own threads, a batch at a time.
#pragma once

#include <condition_variable>

#include "embedding/embedder.h"
#include "server/models/loaded_model.h"
#include "server/models/settings.h"
#include "server/worker/metrics.h"

namespace silt {

// Safe to use from several threads.
class EmbeddingModel final : public LoadedModel {
 public:
  using Job = std::function<std::vector<Encoded>(Embedder&, const EmbeddingOptions&)>;

  EmbeddingModel(ModelFile file, const ModelSettings& settings, Metrics& metrics, const Note& note);

  void run() override;
  void close(std::chrono::seconds patience) override;

  // Admits the job, or refuses it with 503. It is given up between batches once it is not wanted.
  std::vector<Encoded> perform(const Job& job, EmbeddingOptions options, const std::function<bool()>& is_wanted);

 private:
  using Clock = std::chrono::steady_clock;

  class Admission;

  ModelFile file_;
  Embedder embedder_;
  Metrics& metrics_;
  int max_jobs_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int jobs_ = 0;
  std::optional<Clock::time_point> deadline_;  // once it is closed
};

}  // namespace silt
