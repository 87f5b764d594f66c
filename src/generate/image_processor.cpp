#include "generate/image_processor.h"

#include <algorithm>

#include "base/hash.h"
#include "image/decode.h"

namespace silt {
namespace {

// A tower's time grows with the square of its tokens, and Qwen's own limit would let one photo take four times as many.
constexpr int default_image_tokens = 4096;
constexpr int concurrent_decoders = 4;  // bounds the memory of images at their full size
constexpr size_t remembered_files = 16'384;
constexpr size_t tile_cache_bytes = 128'000'000;

}  // namespace

ImageProcessor::ImageProcessor(Engine& engine, const Tokenizer& tokenizer, int max_tokens)
    : engine_(engine),
      tokenizer_(tokenizer),
      max_tokens_(max_tokens > 0 ? max_tokens : std::clamp(engine.context() / 2, 1, default_image_tokens)),
      decoders_(concurrent_decoders),
      seen_(remembered_files),
      tiles_(tile_cache_bytes) {}

SharedImage ImageProcessor::read(std::string bytes, int owner) {
  config();
  const Digest file = digest_of(bytes, owner);
  std::shared_ptr<const Seen> seen = seen_.find(file);
  if (!seen) seen = seen_.insert(file, decode_first_time(bytes, owner), 1);
  return std::make_shared<const ImageFile>(ImageFile{std::move(bytes), seen->size, seen->digest});
}

SharedImage ImageProcessor::read_file(const Path& path) {
  std::string bytes = silt::read_file(path, max_image_file_bytes);
  try {
    return read(std::move(bytes));
  } catch (const Error& error) {
    fail("cannot show {}: {}", path.string(), error.what());
  }
}

ImageProcessor::Seen ImageProcessor::decode_first_time(std::string_view bytes, int owner) {
  decoders_.acquire();
  const std::shared_ptr<void> slot(nullptr, [&](void* /*nothing*/) { decoders_.release(); });
  const Image image = decode_image(bytes);
  const Digest digest = digest_of(image, owner);
  cut(image, digest);
  return {image.size(), digest};
}

std::shared_ptr<const ImageProcessor::Tiles> ImageProcessor::cut(const Image& image, Digest digest) {
  Tiles tiles = cut_tiles(config(), tiling_of(image.size()), image, engine_.images().threads());
  const size_t bytes = tiles.size() * tiles.front().bytes();
  return tiles_.insert(digest, std::move(tiles), bytes);
}

std::shared_ptr<const Image> ImageProcessor::tile_of(const ImageFile& image, int index) {
  std::shared_ptr<const Tiles> tiles = tiles_.find(image.digest);
  if (!tiles) tiles = cut(decode_image(image.bytes), image.digest);
  return {tiles, &(*tiles)[index]};
}

int ImageProcessor::tokens_of(const ImageFile& image) {
  const Tiling tiling = tiling_of(image.size);
  return tiling.tiles() * tiling.tile_tokens();
}

void ImageProcessor::expand(std::vector<PromptPart>& parts, std::span<const SharedImage> images) {
  const TowerDesign design = config().design;
  const std::string_view placeholder = image_placeholder(design);
  size_t count = 0;
  for (PromptPart& part : parts) {
    for (size_t at = 0; !part.from_user && (at = part.text.find(placeholder, at)) != std::string::npos; ++count) {
      const std::string written = count < images.size() ? image_text(design, tiling_of(images[count]->size)) : "";
      part.text.replace(at, placeholder.size(), written);
      at += written.size();
    }
  }
  if (count != images.size()) {
    fail("the chat template writes {} {} times for {} images; give the model's own with --chat-template", placeholder,
         count, images.size());
  }
}

PromptImages ImageProcessor::locate(std::span<const int32_t> tokens, std::span<const SharedImage> images) {
  const TowerDesign design = config().design;
  const std::vector<int32_t> placeholder = tokenizer_.encode(image_placeholder(design));
  if (placeholder.size() != 1 || !tokenizer_.is_control(placeholder[0])) {
    fail("the model's tokenizer lacks the special token {}", image_placeholder(design));
  }
  PromptImages found;
  auto next = tokens.begin();
  for (const SharedImage& image : images) {
    const Tiling tiling = tiling_of(image->size);
    for (int index = 0; index < tiling.tiles(); ++index, next += tiling.tile_tokens()) {
      next = std::search_n(next, tokens.end(), tiling.tile_tokens(), placeholder[0]);
      if (next == tokens.end()) fail("the prompt lacks the {} tokens of an image", tokens_of(*image));
      const auto start = static_cast<int>(next - tokens.begin());
      const Digest digest{image->digest.low, mix(image->digest.high, index)};
      found.tiles.push_back({{start, digest}, tiling.tile_tokens(), [=, this] { return tile_of(*image, index); }});
      if (design != TowerDesign::qwen) continue;
      const int position = rope_position(found.grids.data(), static_cast<int>(found.grids.size()), start).time;
      found.grids.push_back({start, tiling.tokens.height, tiling.tokens.width, position});
    }
  }
  return found;
}

}  // namespace silt
