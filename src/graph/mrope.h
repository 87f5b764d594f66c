// Multimodal RoPE (M-RoPE): a token has a position on three axes, and each rotary pair follows one of them. Masks,
// pages and an indexer's blocks go by a token's index instead.
#pragma once

namespace silt {

struct RopePosition {
  int time = 0;
  int height = 0;
  int width = 0;

  static constexpr RopePosition of_text(int position) { return {position, position, position}; }
  constexpr RopePosition operator-() const { return {-time, -height, -width}; }
};

// How many pairs follow the height and the width. They are interleaved with those of the time, which has the rest.
struct RopeSections {
  int height = 0;
  int width = 0;

  constexpr int position_for(int pair, RopePosition at) const {
    if (pair % 3 == 1 && pair < 3 * height) return at.height;
    return pair % 3 == 2 && pair < 3 * width ? at.width : at.time;
  }
};

// An image's tokens in a sequence, row by row.
struct ImageGrid {
  int start;  // the index of the first
  int rows;
  int columns;
  int position;  // of the first, on every axis
};

// Text counts on from an image's longer side. The images are in the order of the sequence.
constexpr RopePosition rope_position(const ImageGrid* images, int count, int index) {
  while (count > 0 && images[count - 1].start > index) --count;
  if (count == 0) return RopePosition::of_text(index);
  const auto [start, rows, columns, position] = images[count - 1];
  const int within = index - start;
  if (within < rows * columns) return {position, position + within / columns, position + within % columns};
  return RopePosition::of_text(position + (rows > columns ? rows : columns) + within - rows * columns);
}

}  // namespace silt
