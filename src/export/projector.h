// Writes a vision tower as an mmproj, the file that goes beside a GGUF in llama.cpp and Ollama.
#pragma once

#include "vision/tower_files.h"

namespace silt {

// Matrices keep their type and their values, if GGUF has that type.
void write_projector(const TowerFiles& tower, const Path& path);

}  // namespace silt
