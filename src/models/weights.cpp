#include "models/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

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
    fail("{} is an MLX folder, which is not supported; use the model's GGUF or original files", file.path.string());
  }
  if (file.container == Container::safetensors) {
    root_ = file.has("model.language_model.embed_tokens.weight") ? "model.language_model." : "model.";
  }
  enter_layer(-1);
}

void Weights::enter_layer(int layer) {
  scope_ = layer < 0 ? root_ : text("{}{}.{}.", root_, file_.container == Container::gguf ? "blk" : "layers", layer);
}

std::string Weights::full_name(Names names) const {
  const std::string name(file_.container == Container::gguf ? names.gguf : names.hub);
  return name.starts_with("lm_head.") ? name : scope_ + name;
}

const Weight* Weights::matrix(Names names, Use use) {
  const HostTensor& found = tensor(names);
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
  const HostTensor& found = tensor(names);
  if (found.elements() > largest_side) fail("{}: {} is far too large for its role", file_.path.string(), found.name);
  count(found, Use::parameters);
  std::vector<float> values = found.to_floats();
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
  totals_.bytes_by_type[tensor.type] += tensor.bytes.size();
  totals_.bytes += tensor.bytes.size();
  if (use != Use::gather) totals_.bytes_per_token += tensor.bytes.size();
  totals_.fingerprint = fingerprint(tensor, totals_.fingerprint);
}

const Weight* Weights::keep(const HostTensor& tensor, Use use) {
  if (backend_ != nullptr) return weights_.emplace_back(backend_->load(tensor, use)).get();
  Weight& outline = *weights_.emplace_back(std::make_unique<Weight>());
  outline.name = tensor.name;
  outline.type = tensor.type;
  outline.rows = static_cast<int>(tensor.rows());
  outline.columns = static_cast<int>(tensor.columns());
  return &outline;
}

}  // namespace silt
