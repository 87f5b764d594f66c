#include "server/models/embedding_model.h"

#include "server/http/http.h"

namespace silt {
namespace {

constexpr int default_slots = 32;  // an encoder has no memory plan

constexpr const char* embedder_closing = "the server is shutting down";

}  // namespace

// Counts a job for as long as it lives.
class EmbeddingModel::Admission {
 public:
  explicit Admission(EmbeddingModel& model) : model_(model) {
    const std::lock_guard lock(model_.mutex_);
    if (model_.deadline_) throw HttpError(503, embedder_closing);
    if (model_.jobs_ == model_.max_jobs_) throw HttpError(503, "the server is busy and its queue is full; try again");
    ++model_.jobs_;
    ++model_.metrics_.running;
  }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() {
    const std::lock_guard lock(model_.mutex_);
    --model_.jobs_;
    --model_.metrics_.running;
    model_.changed_.notify_all();
  }

 private:
  EmbeddingModel& model_;
};

EmbeddingModel::EmbeddingModel(ModelFile file, const ModelSettings& settings, Metrics& metrics, const Note& note)
    : file_(std::move(file)),
      embedder_(file_, settings.placement, note),
      metrics_(metrics),
      max_jobs_(settings.slots.value_or(default_slots) + settings.queue) {
  footprint_ = {embedder_.backend().name(), embedder_.max_tokens(), embedder_.totals().bytes};
}

void EmbeddingModel::run() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return deadline_ && jobs_ == 0; });
}

void EmbeddingModel::close(std::chrono::seconds patience) {
  const std::lock_guard lock(mutex_);
  deadline_ = Clock::now() + patience;
  changed_.notify_all();
}

std::vector<Encoded> EmbeddingModel::perform(const Job& job, EmbeddingOptions options,
                                             const std::function<bool()>& is_wanted) {
  const Admission admission(*this);
  options.before_batch = [&] {
    if (!is_wanted()) throw HttpError(499, "the client closed the connection");
    const std::lock_guard lock(mutex_);
    if (deadline_ && Clock::now() >= *deadline_) throw HttpError(503, embedder_closing);
  };
  std::vector<Encoded> results = job(embedder_, options);
  for (const Encoded& result : results) metrics_.prompt_tokens += result.tokens;
  return results;
}

}  // namespace silt
