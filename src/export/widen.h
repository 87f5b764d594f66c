// A model's tensors with the pocket's neurons in two MLPs. Other engines allow one width, so the rest get zero neurons.
#pragma once

#include "formats/output_tensor.h"
#include "pocket/pocket_file.h"

namespace silt {

struct Widened {
  int64_t old_width = 0;
  int64_t new_width = 0;
  bool shared_expert = false;             // whether the MLPs are those of a mixture of experts
  std::vector<OutputTensor> tensors;      // all of the model's, also those that silt does not run
  TensorMap retyped;                      // the originals of those whose type is too coarse for the neurons
  std::map<std::string, int> mlx_groups;  // the group size of each MLX module that now has eight bits
};

// Every original weight keeps its exact value.
Widened widen(const ModelFile& file, const PocketContents& pocket);

}  // namespace silt
