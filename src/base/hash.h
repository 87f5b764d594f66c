// Hashes for seeds and fingerprints. Stored files depend on their values, so they must never change.
#pragma once

#include <cstdint>
#include <string_view>

namespace silt {

// Output number `index` of SplitMix64 from `seed`.
constexpr uint64_t mix(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBULL;
  return z ^ (z >> 31U);
}

// FNV-1a, mixed. Passing one hash as the next one's seed hashes a list.
constexpr uint64_t hash(std::string_view bytes, uint64_t seed = 0) {
  uint64_t state = seed ^ 0xCBF29CE484222325ULL;
  for (const char byte : bytes) state = (state ^ static_cast<uint8_t>(byte)) * 0x100000001B3ULL;
  return mix(state, bytes.size());
}

}  // namespace silt
