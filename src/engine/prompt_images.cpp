#include "engine/prompt_images.h"

#include <algorithm>

namespace silt {

int shared_length(std::span<const int32_t> tokens, std::span<const ImageMark> marks,
                  std::span<const int32_t> other_tokens, std::span<const ImageMark> other_marks) {
  auto length = static_cast<int>(std::ranges::mismatch(tokens, other_tokens).in1 - tokens.begin());
  const auto [mark, other_mark] = std::ranges::mismatch(marks, other_marks);
  if (mark != marks.end()) length = std::min(length, mark->start);
  return other_mark != other_marks.end() ? std::min(length, other_mark->start) : length;
}

}  // namespace silt
