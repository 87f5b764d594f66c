// N-gram lookup (prompt lookup decoding): proposes what followed the longest earlier match of the text's suffix.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace silt {

// Updates an acceptance rate, an exponential moving average.
inline void update_acceptance(float& acceptance, bool accepted) {
  acceptance += 0.08F * ((accepted ? 1.0F : 0.0F) - acceptance);
}

class NgramLookup {
 public:
  // `tokens` has grown by one since the last call. The rates are updated whether or not a draft was verified.
  void advance(std::span<const int32_t> tokens);

  // The probability that the draft after `ahead` accepted ones is accepted too; 0 without a match.
  float acceptance(int ahead) const { return length_ < min_match ? 0 : acceptances_[length_bucket(length_ + ahead)]; }
  int32_t propose(std::span<const int32_t> tokens, int ahead) const;

 private:
  static constexpr int min_match = 2;
  static constexpr int max_match = 32;  // a longer match is no better

  static int length_bucket(int length);
  void search(std::span<const int32_t> tokens);

  int length_ = 0;
  int next_ = 0;                                                        // the position after the match
  std::array<float, 5> acceptances_{0.25F, 0.45F, 0.65F, 0.8F, 0.92F};  // by length_bucket()
};

}  // namespace silt
