// How long a lesson will take, without loading any weights.
#pragma once

#include "document/document.h"
#include "pocket/pocket.h"

namespace silt {

struct LessonEstimate {
  size_t new_passages = 0;
  double seconds = 0;
  double preparation_seconds = 0;  // more, if this is the model's first lesson
};

// Times a small matmul on the backend, which takes a few hundredths of a second. `model` may be an outline.
LessonEstimate estimate_lesson(Backend& backend, const Model& model, const PocketContents& pocket,
                               const Document& document);

}  // namespace silt
