#include "vision/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image/resize.h"

namespace silt {
namespace {

constexpr int max_aspect_ratio = 200;

// Qwen's "smart resize": whole tokens, with the area within the limits.
Tiling plan_whole(const TowerConfig& config, ImageSize size, int max_tokens) {
  const int unit = config.patch * config.merge;
  if (std::max(size.width, size.height) > max_aspect_ratio * std::min(size.width, size.height)) {
    fail("the image has {} by {} pixels, and no side may be over {} times the other", size.width, size.height,
         max_aspect_ratio);
  }
  const int64_t most = std::min(config.max_pixels, int64_t{max_tokens} * unit * unit);
  const int64_t least = std::min(config.min_pixels, most);
  const auto area = static_cast<double>(size.pixels());
  const auto in_tokens = [&](const auto& side) {
    return ImageSize{static_cast<int>(side(size.width)), static_cast<int>(side(size.height))};
  };
  ImageSize tokens = in_tokens([&](double side) { return std::nearbyint(side / unit); });
  const bool is_large = tokens.pixels() * unit * unit > most;
  if (!is_large && tokens.pixels() * unit * unit < least) {
    tokens =
        in_tokens([&](double side) { return std::ceil(side * std::sqrt(static_cast<double>(least) / area) / unit); });
  }
  if (is_large || tokens.pixels() > max_tokens) {
    const double shrinking = std::sqrt(area / static_cast<double>(most));
    tokens =
        in_tokens([&](double side) { return std::clamp<double>(std::floor(side / shrinking / unit), 1, max_tokens); });
  }
  return {.tile = {tokens.width * unit, tokens.height * unit}, .tokens = tokens};
}

Tiling plan_squares(const TowerConfig& config, ImageSize size, int longest) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const int exact = static_cast<int>(size.width >= size.height ? longest / ratio : longest * ratio);
  const int shorter = std::max(exact + exact % 2, 1);
  const int side = config.tile_side;
  const int tokens = side / config.patch / config.merge;
  Tiling tiling{size.width >= size.height ? ImageSize{longest, shorter} : ImageSize{shorter, longest},
                {side, side},
                {tokens, tokens}};
  const ImageSize grid{(tiling.scaled.width + side - 1) / side, (tiling.scaled.height + side - 1) / side};
  if (config.splits && grid.pixels() > 1) tiling.grid = grid;
  return tiling;
}

}  // namespace

Tiling plan_tiling(const TowerConfig& config, ImageSize size, int max_tokens) {
  if (config.design == TowerDesign::qwen) return plan_whole(config, size, max_tokens);
  for (int longest = config.longest_side;; longest = (longest - 1) / config.tile_side * config.tile_side) {
    const Tiling tiling = plan_squares(config, size, longest);
    if (tiling.tiles() == 1 || int64_t{tiling.tiles()} * tiling.tile_tokens() <= max_tokens) return tiling;
  }
}

std::vector<Image> cut_tiles(const TowerConfig& config, const Tiling& tiling, const Image& image, int threads) {
  std::vector<Image> tiles;
  if (config.design == TowerDesign::qwen) {
    tiles.push_back(resize(image, tiling.tile, Filter::bicubic, threads));
    return tiles;
  }
  const int side = config.tile_side;
  Image whole = resize(image, tiling.scaled, Filter::lanczos, threads);
  if (tiling.tiles() > 1)
    whole = resize(whole, {tiling.grid.width * side, tiling.grid.height * side}, Filter::lanczos, threads);
  for (int row = 0; row < tiling.grid.height; ++row) {
    for (int column = 0; column < tiling.grid.width; ++column)
      tiles.push_back(whole.crop(column * side, row * side, tiling.tile));
  }
  tiles.push_back(resize(whole, tiling.tile, Filter::lanczos, threads));
  return tiles;
}

std::string_view image_placeholder(TowerDesign design) {
  return design == TowerDesign::qwen ? "<|image_pad|>" : "<image>";
}

std::string image_text(TowerDesign design, const Tiling& tiling) {
  std::string tile;
  for (int count = tiling.tile_tokens(); count > 0; --count) tile += image_placeholder(design);
  if (design == TowerDesign::qwen) return tile;
  constexpr std::string_view fence = "<fake_token_around_image>";
  std::string all;
  for (int row = 1; row <= tiling.grid.height; ++row) {
    for (int column = 1; column <= tiling.grid.width; ++column)
      all += text("{}<row_{}_col_{}>{}", fence, row, column, tile);
    all += row < tiling.grid.height ? "\n" : "\n\n";
  }
  return text("{0}{1}<global-img>{2}{1}", all, fence, tile);
}

}  // namespace silt
