#include "models/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "formats/mlx.h"
#include "tensor/quant/nvfp4.h"

namespace silt {
namespace {

constexpr int64_t max_dimension = int64_t{1} << 24;

// The tensor NAME.scale that a GGUF may have beside a NAME.weight in NVFP4, or null.
const HostTensor* second_scales(const ModelFile& file, const std::string& name) {
  const std::string scale_name = name.substr(0, name.rfind('.')) + ".scale";
  if (!file.has(scale_name) || file.tensor(name).type != Type::nvfp4) return nullptr;
  const HostTensor& scales = file.tensor(scale_name);
  const std::vector<int64_t>& shape = file.tensor(name).shape;
  if (scales.elements() != 1 && (shape.size() != 3 || scales.elements() != shape[0])) {
    fail("{}: {} has {} values, not one or one for each expert", file.path.string(), scale_name, scales.elements());
  }
  return &scales;
}

}  // namespace

Weights::Weights(const ModelFile& file, Backend* backend)
    : file_(file), backend_(backend), fingerprint_(std::make_unique<Fingerprint>(file)) {
  if (file.has("language_model.model.embed_tokens.weight")) {
    head_root_ = "language_model.";
    root_ = head_root_ + "model.";
  } else if (file.container == Container::safetensors) {
    root_ = file.has("model.language_model.embed_tokens.weight") ? "model.language_model." : "model.";
  }
  enter_layer(-1);
}

void Weights::enter_layer(int layer) {
  layer_ = layer;
  scope_ = layer < 0 ? root_ : text("{}{}.{}.", root_, file_.container == Container::gguf ? "blk" : "layers", layer);
}

void Weights::enter_scope(Names prefix) { scope_ = file_.container == Container::gguf ? prefix.gguf : prefix.hub; }

std::string Weights::full_name(Names names) const {
  const std::string name(file_.container == Container::gguf ? names.gguf : names.hub);
  return name.starts_with("lm_head.") ? head_root_ + name : scope_ + name;
}

// MLX's converters transpose the convolutions in the same step.
bool Weights::norms_include_one() const {
  return file_.container == Container::gguf || std::ranges::any_of(file_.tensors, [](const auto& entry) {
           return entry.first.ends_with("linear_attn.conv1d.weight") && entry.second.columns() == 1;
         });
}

bool Weights::is_from_mlx() const {
  return file_.container == Container::safetensors &&
         (!head_root_.empty() || !file_.packed_u32.empty() || norms_include_one());
}

HostTensor Weights::outline(Names names) const {
  const std::string name = full_name(names);
  if (!file_.packed_u32.contains(name)) {
    fingerprint_->add(file_.tensor(name));
    const HostTensor* scales = second_scales(file_, name);
    if (scales == nullptr) return file_.tensor(name);
    fingerprint_->add(*scales);
    return {.name = name, .type = Type::nvfp4_scaled, .shape = file_.tensor(name).shape};
  }
  const MlxMatrix matrix = read_mlx_matrix(file_, name);
  for (const HostTensor* part : {&matrix.codes, &matrix.scales, &matrix.biases}) fingerprint_->add(*part);
  return {.name = name, .type = matrix.type(), .shape = matrix.shape()};
}

HostTensor Weights::filled(const HostTensor& outline) const {
  if (outline.type == Type::nvfp4_scaled && outline.bytes.empty() && file_.tensors.contains(outline.name)) {
    return with_second_scales(file_.tensor(outline.name), second_scales(file_, outline.name)->to_floats());
  }
  return file_.packed_u32.contains(outline.name) ? read_mlx_matrix(file_, outline.name).to_blocks()
                                                 : outline.without_gaps();
}

void Weights::expect_matrix(const HostTensor& tensor, size_t dimensions) const {
  if (tensor.shape.size() != dimensions || tensor.columns() % 32 != 0) {
    fail("{}: {} must be {} whose rows are a multiple of 32 long, but has {} dimensions and rows of {}",
         file_.path.string(), tensor.name, dimensions == 2 ? "a matrix" : "a stack of matrices", tensor.shape.size(),
         tensor.columns());
  }
}

const Weight* Weights::matrix(Names names, Use use) {
  const HostTensor found = outline(names);
  expect_matrix(found, 2);
  count(found, use == Use::gather ? 0 : 1);
  return keep(found, use);
}

const Weight* Weights::rows(Names names, int first, int count) {
  HostTensor part = tensor(names);
  if (first + count > part.rows()) {
    fail("{}: {} has {} rows, where {} are needed", file_.path.string(), part.name, part.rows(), first + count);
  }
  part.bytes = part.bytes.subspan(first * part.row_bytes(), count * part.row_bytes());
  part.shape = {count, part.columns()};
  part.name += text(" from row {}", first);
  expect_matrix(part, 2);
  this->count(part);
  totals_.names.back() = full_name(names);
  return keep(part, Use::matmul);
}

std::pair<const Weight*, const Weight*> Weights::halves(Names names) {
  const HostTensor whole = tensor(names);
  expect_matrix(whole, 2);
  if (whole.columns() % (2 * std::max(32, info(whole.type).block_elements)) != 0) {
    fail("{}: the rows of {} cannot be cut in two between blocks", file_.path.string(), whole.name);
  }
  count(whole);
  const size_t size = whole.row_bytes() / 2;
  const auto half = [&](size_t start) {
    std::vector<std::byte> bytes;
    for (int64_t row = 0; backend_ != nullptr && row < whole.rows(); ++row) {
      bytes.insert(bytes.end(), whole.row(row) + start, whole.row(row) + start + size);
    }
    const std::vector<int64_t> shape{whole.rows(), whole.columns() / 2};
    return keep(make_tensor("half of " + whole.name, whole.type, shape, std::move(bytes)), Use::matmul);
  };
  return {half(0), half(size)};
}

const Weight* Weights::stack(Names names, double used) {
  const HostTensor found = outline(names);
  expect_matrix(found, 3);
  count(found, used);
  return keep(found, Use::matmul);
}

const Weight* Weights::stack(std::string_view before, int count, std::string_view after, double used) {
  const HostTensor first = tensor({text("{}0{}", before, after)});
  expect_matrix(first, 2);
  if (first.rows() * count > max_dimension)
    fail("{}: {} is far too large for its role", file_.path.string(), first.name);
  std::vector<std::byte> bytes;
  for (int index = 0; index < count; ++index) {
    const HostTensor part = tensor({text("{}{}{}", before, index, after)});
    if (part.type != first.type || part.shape != first.shape) {
      fail("{}: {} and {} differ in type or shape", file_.path.string(), part.name, first.name);
    }
    this->count(part, used);
    if (part.file) totals_.converted_bytes += part.bytes.size();
    if (backend_ == nullptr) continue;
    bytes.reserve(count * part.bytes.size());
    bytes.insert(bytes.end(), part.bytes.begin(), part.bytes.end());
    part.evict(part.bytes);
  }
  const std::string name = full_name({text("{}*{}", before, after)});
  return keep(make_tensor(name, first.type, {count, first.rows(), first.columns()}, std::move(bytes)), Use::matmul);
}

const NgramTable* Weights::ngram_table(NgramTable table) {
  table.check();
  for (const HostTensor& shard : table.shards) {
    totals_.parameters += shard.elements();
    totals_.bytes_by_type[shard.type] += shard.bytes.size();
    fingerprint_->add(shard);
    fingerprint_->add_sample(shard);
  }
  return tables_.emplace_back(std::make_unique<NgramTable>(std::move(table))).get();
}

Linear::Segment Weights::projection(Names names) {
  const std::string hub(names.hub);
  const std::string gguf(names.gguf);
  Linear::Segment segment{matrix({hub + ".weight", gguf + ".weight"})};
  if (has({hub + ".bias", gguf + ".bias"})) segment.bias = parameters({hub + ".bias", gguf + ".bias"});
  return segment;
}

const Weight* Weights::parameters(Names names, const std::function<float(float)>& change) {
  HostTensor found = outline(names);
  if (found.shape.size() == 3 && found.columns() == 1) found.shape.pop_back();  // MLX's convolution
  if (found.elements() > max_dimension) fail("{}: {} is far too large for its role", file_.path.string(), found.name);
  count(found);
  std::vector<float> values = filled(found).to_floats();
  if (change) std::ranges::transform(values, values.begin(), change);
  if (found.name.ends_with("norm.weight")) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    totals_.hash_of_norms = hash(bytes, totals_.hash_of_norms);
  }
  return keep(make_tensor(found.name, {found.rows(), found.columns()}, values), Use::parameters);
}

const Weight* Weights::derived(std::string name, std::span<const float> values) {
  return keep(make_tensor(std::move(name), {std::ssize(values)}, values), Use::parameters);
}

void Weights::count(const HostTensor& tensor, double read_per_token) {
  if (tensor.elements() == 0 || std::max(tensor.rows(), tensor.columns()) > max_dimension) {
    fail("{}: {} has the impossible shape {} by {}", file_.path.string(), tensor.name, tensor.rows(), tensor.columns());
  }
  totals_.names.push_back(tensor.name);
  totals_.parameters += tensor.elements();
  const size_t bytes = byte_count(tensor.type, tensor.elements());
  totals_.bytes_by_type[tensor.type] += bytes;
  totals_.bytes += bytes;
  if (!tensor.file || tensor.row_gap > 0) totals_.converted_bytes += bytes;
  totals_.bytes_per_token += static_cast<size_t>(read_per_token * static_cast<double>(bytes));
  const auto words = file_.packed_u32.find(tensor.name);
  if (tensor.type == Type::nvfp4_scaled && file_.tensors.contains(tensor.name)) {
    return fingerprint_->add_sample(file_.tensor(tensor.name));
  }
  fingerprint_->add_sample(words == file_.packed_u32.end() ? tensor : words->second);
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
