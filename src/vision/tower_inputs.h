// The rows that a tower's graph takes, one for each patch of a tile. The patches that merge into a token are
// consecutive: tokens run row by row, and so do a token's patches.
#pragma once

#include <span>
#include <vector>

#include "image/image.h"
#include "vision/tower_config.h"

namespace silt {

class PatchGrid {
 public:
  PatchGrid(const TowerConfig& config, ImageSize tile, int threads = 1)
      : config_(config), size_{tile.width / config.patch, tile.height / config.patch}, threads_(threads) {}

  int patches() const { return static_cast<int>(size_.pixels()); }

  // Normalised, as [channel][y][x], and padded with zeros to `width`.
  void write_pixels(const Image& tile, int width, std::vector<float>& rows) const;

  // The position embeddings: bilinear interpolation in a square table of rows of `width`, corner on corner.
  std::vector<float> positions(std::span<const float> table, int width) const;

  // 2-D RoPE, for BidirectionalAttention: half of the pairs turn by the patch's row, and half by its column.
  std::vector<float> rotations(int head_size) const;

 private:
  // Calls fill(row, column, out) for each patch.
  template <class Fill>
  void write_rows(int width, std::vector<float>& rows, const Fill& fill) const;

  const TowerConfig& config_;
  ImageSize size_;  // in patches
  int threads_;
};

}  // namespace silt
