// What an export holds for silt alone, so that silt can take the taught neurons out of its MLPs again.
//
// Other engines never see it: it follows the last tensor of a GGUF, or is a file of its own in a folder. It is a small
// GGUF, then that GGUF's size in eight bytes, then a mark.
#pragma once

#include <optional>

#include "formats/output_tensor.h"

namespace silt {

inline constexpr const char* appendix_file_name = "silt.appendix";

struct Appendix {
  // An export's fingerprint is its base model's, XOR this. What is taught to the one then stays out of the other.
  uint64_t salt = 0;
  int64_t mlp_width = 0;  // of the base model
  int64_t exported_width = 0;
  TensorMap originals;  // the base model's tensors that the export has in another type
  StringMap pocket_metadata;
  TensorMap pocket_tensors;
  std::string source;  // for messages
};

// The tensors that have a row, an element or a column for each neuron of a language model's MLP. MLX's scales and
// biases count as their matrix does.
enum class MlpPart : uint8_t { gate, up, down, bias };

struct MlpTensor {
  MlpPart part;
  std::optional<int> layer;    // none in Hugging Face's MTP head
  bool shared_expert = false;  // which is the MLP of a mixture of experts

  size_t neuron_axis() const { return part == MlpPart::down ? 1 : 0; }
};

std::optional<MlpTensor> find_mlp_tensor(const std::string& name);

void write_appendix(OutputFile& out, const Appendix& appendix);

// The part of a GGUF file before its appendix; all of it if there is none.
std::span<const std::byte> without_appendix(std::span<const std::byte> file);

// If the model is an export, makes it its base model again, and sets `file.appendix`. Reads no weights.
void split_off_appendix(ModelFile& file);

}  // namespace silt
