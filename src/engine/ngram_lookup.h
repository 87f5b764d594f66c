// Guesses a reply's next tokens from the longest earlier passage that ends as the text now does.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace silt {

// Moves an estimated chance towards what has just happened.
inline void update_acceptance(float& acceptance, bool accepted) {
  acceptance += 0.08F * ((accepted ? 1.0F : 0.0F) - acceptance);
}

class NgramLookup {
 public:
  // `tokens` has grown by one since the last call. It learns from its guess whether or not that was used.
  void advance(std::span<const int32_t> tokens);

  // That the guess after `ahead` right ones is right too; 0 if there is none.
  float acceptance(int ahead) const { return length_ < min_match ? 0 : acceptances_[length_bucket(length_ + ahead)]; }
  int32_t propose(std::span<const int32_t> tokens, int ahead) const;

 private:
  static constexpr int min_match = 2;
  static constexpr int max_match = 32;  // a longer match is no better

  static int length_bucket(int length);
  void search(std::span<const int32_t> tokens);

  int length_ = 0;
  int next_ = 0;                                                        // what followed the passage
  std::array<float, 5> acceptances_{0.25F, 0.45F, 0.65F, 0.8F, 0.92F};  // by the length's grade
};

}  // namespace silt
