// Finds a model's vision tower, and gives its tensors the names that they have in llama.cpp's mmproj files.
#pragma once

#include "formats/lazy_tensor.h"
#include "vision/tower_config.h"

namespace silt {

struct TowerFiles {
  Path path;
  TowerConfig config;
  // Each frame of the patch embedding is F32 [width, 3, patch, patch].
  std::map<std::string, LazyTensor, std::less<>> tensors;
};

// It reads nothing more, so the tower may still prove unusable.
bool has_vision_tower(const ModelFile& model);

// Fails, with the cause, if there is none. The model's file must outlive the result.
TowerFiles open_vision_tower(const ModelFile& model);

// Whether this mmproj is of the kind and the width that the model takes.
bool is_projector_for(const ModelFile& projector, const ModelFile& model);

// As clip.projector_type spells it.
std::string_view projector_type(TowerDesign design);

}  // namespace silt
