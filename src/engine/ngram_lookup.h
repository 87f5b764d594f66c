// Guesses a reply's next tokens from the longest earlier passage that ends as the text now does.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace silt {

// Moves an estimated chance towards what has just happened.
inline void revise_chance(float& chance, bool happened) { chance += 0.08F * ((happened ? 1.0F : 0.0F) - chance); }

class NgramLookup {
 public:
  // `tokens` has grown by one since the last call. It learns from its guess whether or not that was used.
  void advance(std::span<const int32_t> tokens);

  // That the guess after `ahead` right ones is right too; 0 if there is none.
  float chance(int ahead) const { return length_ < shortest ? 0 : chances_[grade(length_ + ahead)]; }
  int32_t guess(std::span<const int32_t> tokens, int ahead) const;

 private:
  static constexpr int shortest = 2;
  static constexpr int longest = 32;  // a longer match is no better

  static int grade(int length);
  void search(std::span<const int32_t> tokens);

  int length_ = 0;
  int next_ = 0;                                                    // what followed the passage
  std::array<float, 5> chances_{0.25F, 0.45F, 0.65F, 0.8F, 0.92F};  // by the length's grade
};

}  // namespace silt
