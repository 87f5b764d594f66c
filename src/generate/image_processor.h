// From image files to their place in a prompt. Safe to use from several threads.
#pragma once

#include <semaphore>

#include "chat/message.h"
#include "engine/engine.h"
#include "tokenizer/tokenizer.h"
#include "vision/tiling.h"

namespace silt {

class ImageProcessor {
 public:
  static constexpr int max_image_tokens = 16'384;

  // Both must outlive it, and it the prompts that it makes. `max_tokens` is for one image; 0 is the default.
  ImageProcessor(Engine& engine, const Tokenizer& tokenizer, int max_tokens);

  bool has_tower() const { return has_vision_tower(engine_.model().file()); }
  int context() const { return engine_.context(); }

  // Fails, with the cause, unless the model can see this image. Owners share nothing that was computed from an image,
  // or the time of a reply would tell one what another has sent.
  SharedImage read(std::string bytes, int owner = 0);
  SharedImage read_file(const Path& path);

  int tokens_of(const ImageFile& image);

  // Writes out each image's tokens where the template has put its placeholder.
  void expand(std::vector<PromptPart>& parts, std::span<const SharedImage> images);

  // Finds those tokens.
  PromptImages locate(std::span<const int32_t> tokens, std::span<const SharedImage> images);

 private:
  using Tiles = std::vector<Image>;

  struct Seen {
    ImageSize size;
    Digest digest;
  };

  const TowerConfig& config() { return engine_.images().config(); }
  Tiling tiling_of(ImageSize size) { return plan_tiling(config(), size, max_tokens_); }
  Seen decode_first_time(std::string_view bytes, int owner);
  std::shared_ptr<const Tiles> cut(const Image& image, Digest digest);
  std::shared_ptr<const Image> tile_of(const ImageFile& image, int index);

  Engine& engine_;
  const Tokenizer& tokenizer_;
  int max_tokens_;
  std::counting_semaphore<> decoders_;
  LruCache<Digest, Seen> seen_;    // by the digest of the file, so that the images of a history are not decoded again
  LruCache<Digest, Tiles> tiles_;  // by that of the pixels; a request in the queue holds only its files
};

}  // namespace silt
