// The image processors: the size at which a tower sees an image, its tiles, and the text that stands for it.
#pragma once

#include <vector>

#include "image/image.h"
#include "vision/tower_config.h"

namespace silt {

// A tower sees each tile alone. Qwen's has one, which is the whole image.
struct Tiling {
  ImageSize scaled;  // Idefics3's first step, which keeps the image's proportions
  ImageSize tile;
  ImageSize tokens;  // of a tile
  ImageSize grid;    // the tiles that come before the one of the whole image

  int tiles() const { return static_cast<int>(grid.pixels()) + 1; }
  int tile_tokens() const { return static_cast<int>(tokens.pixels()); }
};

// As the model's own processor does, or smaller if that would give over `max_tokens`. Fails for a sliver.
Tiling plan_tiling(const TowerConfig& config, ImageSize size, int max_tokens);

std::vector<Image> cut_tiles(const TowerConfig& config, const Tiling& tiling, const Image& image, int threads);

// The token that a chat template writes for an image, and whose embeddings the tower's output replaces.
std::string_view image_placeholder(TowerDesign design);

// What takes the place of that token in the prompt.
std::string image_text(TowerDesign design, const Tiling& tiling);

}  // namespace silt
