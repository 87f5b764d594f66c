#include "engine/image_encoder.h"

#include <algorithm>
#include <utility>

#include "backend/devices.h"
#include "base/system.h"

namespace silt {
namespace {

constexpr size_t encoded_cache_bytes = 512'000'000;

}  // namespace

ImageEncoder::ImageEncoder(const Model& model, BudgetedBackend& backend)
    : model_(model), backend_(backend), cache_(encoded_cache_bytes) {
  backend.set_tower(this);
}

void ImageEncoder::configure(int threads, Note note) {
  threads_ = threads;
  note_ = std::move(note);
}

const TowerConfig& ImageEncoder::config() {
  const std::lock_guard lock(opening_);
  if (outline_) return files_->config;
  files_ = open_vision_tower(model_.file());
  VisionTower outline(*files_, nullptr, packs());
  if (outline.token_width() != model_.width()) {
    fail("{}: the vision tower's tokens are {} wide, and the model's {}", files_->path.string(), outline.token_width(),
         model_.width());
  }
  outline_.emplace(std::move(outline));
  return files_->config;
}

bool ImageEncoder::evict() { return std::exchange(resident_, nullptr) != nullptr; }

ImageRows ImageEncoder::encode(const ImageTile& tile) {
  if (ImageRows cached = cache_.find(tile.mark.digest)) return cached;
  config();
  const std::shared_ptr<const Image> pixels = tile.pixels();
  std::optional<std::vector<float>> rows = encode_on_device(*pixels);
  if (!rows) rows = encode_on_cpu(*pixels);
  ++encoded_tiles_;
  const size_t bytes = rows->size() * sizeof(float);
  return cache_.insert(tile.mark.digest, std::move(*rows), bytes);
}

std::optional<std::vector<float>> ImageEncoder::encode_on_device(const Image& pixels) {
  weight_bytes_ = outline_->weight_bytes(backend_);
  const size_t program_bytes = outline_->program_bytes(backend_, pixels.size());
  if (weight_bytes_ + program_bytes > backend_.free_bytes()) return std::nullopt;
  std::unique_ptr<Resident> resident = std::move(resident_);
  if (!backend_.make_other_room(program_bytes + (resident ? 0 : weight_bytes_))) return std::nullopt;
  try {
    if (!resident)
      resident = std::make_unique<Resident>(Resident{backend_.charge(weight_bytes_), {*files_, &backend_, packs()}});
    std::vector<float> rows = resident->tower.encode(pixels, threads_);
    resident_ = std::move(resident);
    return rows;
  } catch (const Error&) {  // another process has taken the memory
    if (!backend_.traits().is_discrete) throw;
    return std::nullopt;
  }
}

std::vector<float> ImageEncoder::encode_on_cpu(const Image& pixels) {
  if (!cpu_) cpu_ = open_backend("cpu", {.threads = threads_});
  const size_t needed = (on_cpu_ ? 0 : outline_->weight_bytes(*cpu_)) + outline_->program_bytes(*cpu_, pixels.size());
  if (needed > available_memory()) {
    fail("not enough memory: the vision tower needs {} for this image; lower --image-tokens",
         human_bytes(static_cast<double>(needed)));
  }
  if (!on_cpu_) {
    if (note_) note_("the memory plan has no room for the vision tower, so it runs on the CPU, in the host's memory");
    on_cpu_.emplace(*files_, cpu_.get(), packs());
  }
  return on_cpu_->encode(pixels, threads_);
}

void ImageFeed::fill(Batch& batch, ImageEncoder& encoder) {
  if (images_.tiles.empty()) return;
  Span& span = batch.spans.back();
  span.images = images_.grids;
  const int first_row = batch.rows() - span.rows;
  std::map<int, ImageRows> used;
  for (const ImageTile& tile : images_.tiles) {
    const int start = tile.mark.start;
    const int begin = std::max(start, span.position);
    const int end = std::min(start + tile.tokens, span.position + span.rows);
    if (begin >= end) continue;
    const std::vector<float>& rows = *(used[start] = held_.contains(start) ? held_[start] : encoder.encode(tile));
    const size_t width = rows.size() / tile.tokens;
    batch.embedded.push_back(
        {first_row + begin - span.position, std::span(rows).subspan((begin - start) * width, (end - begin) * width)});
  }
  held_ = std::move(used);
}

}  // namespace silt
