// The images of a prompt, as the engine needs them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/mrope.h"
#include "image/image.h"

namespace silt {

// All images have the same token ids, so saved states are also compared by these.
struct ImageMark {
  int start;      // the index of a tile's first token
  Digest digest;  // of its pixels

  bool operator==(const ImageMark&) const = default;
};

struct ImageTile {
  ImageMark mark;
  int tokens;
  std::function<std::shared_ptr<const Image>()> pixels;  // is called only if the tile must be encoded
};

// Both lists are in the order of the prompt.
struct PromptImages {
  std::vector<ImageTile> tiles;
  std::vector<ImageGrid> grids;  // none if image tokens have ordinary positions

  std::vector<ImageMark> marks() const {
    std::vector<ImageMark> all;
    all.reserve(tiles.size());
    for (const ImageTile& tile : tiles) all.push_back(tile.mark);
    return all;
  }
};

// How many tokens two prompts have in common at their start, with the same pixels behind them.
int shared_length(std::span<const int32_t> tokens, std::span<const ImageMark> marks,
                  std::span<const int32_t> other_tokens, std::span<const ImageMark> other_marks);

}  // namespace silt
