// A seeded random generator (SplitMix64) that gives the same results with every compiler and library.
#pragma once

#include <iterator>
#include <utility>

#include "base/hash.h"

namespace silt {

class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  uint64_t bits() { return mix(seed_, drawn_++); }
  size_t below(size_t count) { return bits() % count; }
  float fraction() { return static_cast<float>(bits() >> 40U) * 0x1p-24F; }
  bool chance(float probability) { return fraction() < probability; }

  const auto& pick(const auto& items) { return items[below(std::size(items))]; }

  void shuffle(auto& items) {
    for (size_t left = std::size(items); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  uint64_t seed_;
  uint64_t drawn_ = 0;
};

}  // namespace silt
