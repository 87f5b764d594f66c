// The settings of a vision tower and of its image processor.
#pragma once

#include <array>

#include "formats/model_file.h"
#include "graph/ops.h"

namespace silt {

// Where a tower is stored. Ollama's older files hold it in the model's own GGUF.
enum class TowerLayout : uint8_t { folder, mmproj, ollama };

enum class TowerDesign : uint8_t {
  qwen,      // Qwen3.5 and Qwen4: an image whole, at any size, with 2-D RoPE
  idefics3,  // SmolVLM: square tiles of one size
};

struct TowerConfig {
  TowerDesign design;
  int layers = 0;
  int heads = 0;
  int patch = 0;  // a patch's side, in pixels
  int merge = 0;  // a token's side, in patches
  float epsilon = 1e-6F;
  Gelu::Form activation = Gelu::Form::tanh;
  std::array<float, 3> mean{0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation{0.5F, 0.5F, 0.5F};

  // Qwen's. These are the released models' limits, which a GGUF does not store.
  int64_t min_pixels = 65'536;
  int64_t max_pixels = 16'777'216;

  // Idefics3's, in pixels.
  int tile_side = 0;
  int longest_side = 0;
  bool splits = true;
};

TowerConfig read_tower_config(const ModelFile& file, TowerLayout layout, TowerDesign design);

}  // namespace silt
