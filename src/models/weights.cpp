#include "models/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "formats/mlx.h"

namespace silt {
namespace {

constexpr int64_t largest_side = int64_t{1} << 24;
constexpr size_t sample_bytes = 1024;

uint64_t fingerprint(const HostTensor& tensor, uint64_t seed) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  const size_t last = bytes.size() - std::min(bytes.size(), sample_bytes);
  seed = hash(text("{} {} {}", info(tensor.type).name, tensor.rows(), tensor.columns()), seed);
  for (const size_t start : {size_t{0}, last / 2, last}) seed = hash(bytes.substr(start, sample_bytes), seed);
  return seed;
}

}  // namespace

Weights::Weights(const ModelFile& file, Backend* backend) : file_(file), backend_(backend) {
  if (file.has("language_model.model.embed_tokens.weight")) {
    head_root_ = "language_model.";
    root_ = head_root_ + "model.";
  } else if (file.container == Container::safetensors) {
    root_ = file.has("model.language_model.embed_tokens.weight") ? "model.language_model." : "model.";
  }
  enter_layer(-1);
}

void Weights::enter_layer(int layer) {
  scope_ = layer < 0 ? root_ : text("{}{}.{}.", root_, file_.container == Container::gguf ? "blk" : "layers", layer);
}

std::string Weights::full_name(Names names) const {
  const std::string name(file_.container == Container::gguf ? names.gguf : names.hub);
  return name.starts_with("lm_head.") ? head_root_ + name : scope_ + name;
}

// MLX's converters transpose the convolutions in the same step.
bool Weights::norms_hold_one() const {
  return file_.container == Container::gguf || std::ranges::any_of(file_.tensors, [](const auto& entry) {
           return entry.first.ends_with("linear_attn.conv1d.weight") && entry.second.columns() == 1;
         });
}

HostTensor Weights::outline(Names names) const {
  const std::string name = full_name(names);
  if (!file_.words.contains(name)) return file_.tensor(name);
  const MlxMatrix matrix = read_mlx_matrix(file_, name);
  return {.name = name, .type = matrix.type(), .shape = matrix.shape()};
}

HostTensor Weights::filled(const HostTensor& outline) const {
  return file_.words.contains(outline.name) ? read_mlx_matrix(file_, outline.name).to_blocks() : outline;
}

const Weight* Weights::matrix(Names names, Use use) {
  const HostTensor found = outline(names);
  if (found.shape.size() != 2 || found.columns() % 32 != 0) {
    fail("{}: {} must be a matrix whose rows are a multiple of 32 long, but has {} dimensions and rows of {}",
         file_.path.string(), found.name, found.shape.size(), found.columns());
  }
  count(found, use);
  return keep(found, use);
}

Linear::Segment Weights::projection(Names names) {
  const std::string hub(names.hub);
  const std::string gguf(names.gguf);
  Linear::Segment segment{matrix({hub + ".weight", gguf + ".weight"})};
  if (has({hub + ".bias", gguf + ".bias"})) segment.bias = parameters({hub + ".bias", gguf + ".bias"});
  return segment;
}

const Weight* Weights::parameters(Names names, float (*change)(float)) {
  HostTensor found = outline(names);
  if (found.shape.size() == 3 && found.columns() == 1) found.shape.pop_back();  // MLX's convolution
  if (found.elements() > largest_side) fail("{}: {} is far too large for its role", file_.path.string(), found.name);
  count(found, Use::parameters);
  std::vector<float> values = filled(found).to_floats();
  if (change != nullptr) std::ranges::transform(values, values.begin(), change);
  return keep(make_tensor(found.name, {found.rows(), found.columns()}, values), Use::parameters);
}

const Weight* Weights::derived(std::string name, std::span<const float> values) {
  return keep(make_tensor(std::move(name), {std::ssize(values)}, values), Use::parameters);
}

void Weights::count(const HostTensor& tensor, Use use) {
  if (tensor.elements() == 0 || std::max(tensor.rows(), tensor.columns()) > largest_side) {
    fail("{}: {} has the impossible shape {} by {}", file_.path.string(), tensor.name, tensor.rows(), tensor.columns());
  }
  totals_.parameters += tensor.elements();
  const size_t bytes = byte_count(tensor.type, tensor.elements());
  totals_.bytes_by_type[tensor.type] += bytes;
  totals_.bytes += bytes;
  if (use != Use::gather) totals_.bytes_per_token += bytes;
  const auto words = file_.words.find(tensor.name);
  totals_.fingerprint = fingerprint(words == file_.words.end() ? tensor : words->second, totals_.fingerprint);
}

const Weight* Weights::keep(const HostTensor& tensor, Use use) {
  if (backend_ != nullptr) return weights_.emplace_back(backend_->load(filled(tensor), use)).get();
  Weight& weight = *weights_.emplace_back(std::make_unique<Weight>());
  weight.name = tensor.name;
  weight.type = tensor.type;
  weight.rows = static_cast<int>(tensor.rows());
  weight.columns = static_cast<int>(tensor.columns());
  return &weight;
}

}  // namespace silt
