#include "vision/tower_inputs.h"

#include <algorithm>
#include <cmath>

#include "base/thread_pool.h"

namespace silt {
namespace {

constexpr float tower_rope_base = 10'000;

// The two neighbours on one axis of the table, and the share of the second.
struct Neighbours {
  int first;
  int second;
  float share;

  Neighbours(int index, int count, int side) {
    const double place = count > 1 ? static_cast<double>(index) * (side - 1) / (count - 1) : 0;
    first = static_cast<int>(place);
    second = std::min(first + 1, side - 1);
    share = static_cast<float>(place - first);
  }
};

}  // namespace

template <class Fill>
void PatchGrid::write_rows(int width, std::vector<float>& rows, const Fill& fill) const {
  const int merge = config_.merge;
  const int tokens_in_row = size_.width / merge;
  rows.resize(static_cast<size_t>(patches()) * width);
  ThreadPool(threads_for_bytes(rows.size() * sizeof(float), threads_)).run(patches(), [&](int index, int /*thread*/) {
    const int token = index / (merge * merge);
    fill(token / tokens_in_row * merge + index / merge % merge, token % tokens_in_row * merge + index % merge,
         &rows[static_cast<size_t>(index) * width]);
  });
}

void PatchGrid::write_pixels(const Image& tile, int width, std::vector<float>& rows) const {
  std::array<std::array<float, 256>, 3> normalised{};
  for (int channel = 0; channel < 3; ++channel) {
    for (int value = 0; value < 256; ++value) {
      normalised[channel][value] =
          (static_cast<float>(value / 255.0) - config_.mean[channel]) / config_.deviation[channel];
    }
  }
  const int patch = config_.patch;
  write_rows(width, rows, [&](int row, int column, float* out) {
    for (int channel = 0; channel < 3; ++channel) {
      for (int y = row * patch; y < (row + 1) * patch; ++y) {
        const uint8_t* line = tile.at(column * patch, y) + channel;
        for (int x = 0; x < patch; ++x) *out++ = normalised[channel][line[3 * x]];
      }
    }
  });
}

std::vector<float> PatchGrid::positions(std::span<const float> table, int width) const {
  const auto side = static_cast<int>(std::sqrt(table.size() / width));
  std::vector<float> rows;
  write_rows(width, rows, [&](int row, int column, float* __restrict out) {
    const Neighbours y(row, size_.height, side);
    const Neighbours x(column, size_.width, side);
    const auto entry = [&](int down, int across) { return &table[static_cast<size_t>(down * side + across) * width]; };
    const std::array corners{entry(y.first, x.first), entry(y.first, x.second), entry(y.second, x.first),
                             entry(y.second, x.second)};
    for (int i = 0; i < width / 32 * 32; ++i) {  // the width is a multiple, and saying so lets the loop vectorise
      const float upper = corners[0][i] + x.share * (corners[1][i] - corners[0][i]);
      const float lower = corners[2][i] + x.share * (corners[3][i] - corners[2][i]);
      out[i] = upper + y.share * (lower - upper);
    }
  });
  return rows;
}

std::vector<float> PatchGrid::rotations(int head_size) const {
  const int quarter = head_size / 4;
  std::vector<float> cosines;  // both [coordinate][quarter]
  std::vector<float> sines;
  for (int coordinate = 0; coordinate < std::max(size_.width, size_.height); ++coordinate) {
    for (int pair = 0; pair < quarter; ++pair) {
      const float frequency = 1 / std::pow(tower_rope_base, static_cast<float>(pair) / static_cast<float>(quarter));
      cosines.push_back(std::cos(static_cast<float>(coordinate) * frequency));
      sines.push_back(std::sin(static_cast<float>(coordinate) * frequency));
    }
  }
  std::vector<float> rows;
  write_rows(head_size, rows, [&](int row, int column, float* out) {
    for (const std::vector<float>* table : {&cosines, &sines}) {
      for (const int coordinate : {row, column}) out = std::copy_n(&(*table)[coordinate * quarter], quarter, out);
    }
  });
  return rows;
}

}  // namespace silt
