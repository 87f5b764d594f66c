// Runs a model's vision tower, and caches what it gives. The tower is loaded for the first image, into memory that
// states are not using, and is evicted when they want it. Where there is none, it runs on the CPU.
#pragma once

#include <mutex>

#include "base/error.h"
#include "base/lru_cache.h"
#include "engine/budgeted_backend.h"
#include "engine/prompt_images.h"
#include "vision/tower.h"

namespace silt {

using ImageRows = std::shared_ptr<const std::vector<float>>;  // a row for each token of a tile

class ImageEncoder final : private Evictable {
 public:
  // Both must outlive it.
  ImageEncoder(const Model& model, BudgetedBackend& backend);
  ImageEncoder(const ImageEncoder&) = delete;
  ImageEncoder& operator=(const ImageEncoder&) = delete;
  ~ImageEncoder() override { backend_.set_tower(nullptr); }

  // `threads` limits the host's part of the work. `note` is told the first time that the tower finds no room on the
  // device.
  void configure(int threads, Note note);
  int threads() const { return threads_; }

  // For any thread. Fails, with the cause, unless the model has a tower that fits it.
  const TowerConfig& config();

  ImageRows encode(const ImageTile& tile);
  int64_t encoded_tiles() const { return encoded_tiles_; }

 private:
  size_t bytes() const override { return resident_ ? weight_bytes_ : 0; }
  bool evict() override;
  std::optional<std::vector<float>> encode_on_device(const Image& pixels);
  std::vector<float> encode_on_cpu(const Image& pixels);
  bool packs() const { return model_.file().quantize.has_value(); }

  struct Resident {
    Charge charge;
    VisionTower tower;
  };

  const Model& model_;
  BudgetedBackend& backend_;
  int threads_ = 1;
  Note note_;
  std::mutex opening_;
  std::optional<TowerFiles> files_;
  std::optional<VisionTower> outline_;
  size_t weight_bytes_ = 0;
  std::unique_ptr<Resident> resident_;  // taken out while it runs, so that it cannot evict itself
  std::unique_ptr<Backend> cpu_;
  std::optional<VisionTower> on_cpu_;
  LruCache<Digest, std::vector<float>> cache_;
  int64_t encoded_tiles_ = 0;
};

// Gives the batches of one sequence their images.
class ImageFeed {
 public:
  explicit ImageFeed(PromptImages images = {}) : images_(std::move(images)) {}

  // Completes the last span. The batch refers to this object until the next call.
  void fill(Batch& batch, ImageEncoder& encoder);

 private:
  PromptImages images_;
  std::map<int, ImageRows> held_;  // by their first token
};

}  // namespace silt
