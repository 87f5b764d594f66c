#include "models/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "formats/conversion.h"
#include "tensor/half.h"

namespace silt {
namespace {

constexpr int64_t max_dimension = int64_t{1} << 24;

// Taught neurons work on a model that is packed to 8 bits. Below that its weights count as other ones.
bool is_packed_coarsely(const ModelFile& file, const LazyTensor& tensor) {
  const auto stored = file.tensors.find(tensor.outline.name);
  return stored != file.tensors.end() && packed_type(stored->second, file.quantize).value_or(Type::q8_0) != Type::q8_0;
}

HostTensor filled(const LazyTensor& tensor) {
  return tensor.outline.bytes.empty() ? tensor.make() : tensor.outline.without_gaps();
}

}  // namespace

Weights::Weights(const ModelFile& file, Backend* backend)
    : file_(file), backend_(backend), naming_(file.container), fingerprint_(std::make_unique<Fingerprint>(file)) {
  if (file.has("language_model.model.embed_tokens.weight")) {
    head_root_ = "language_model.";
    root_ = head_root_ + "model.";
  } else if (file.has("language_model.embed_tokens.weight")) {  // mlx-vlm's SmolVLM
    root_ = head_root_ = "language_model.";
  } else if (file.container == Container::safetensors) {
    root_ = "model.";
    for (const std::string nested : {"model.language_model.", "model.text_model."}) {
      if (file.has(nested + "embed_tokens.weight")) root_ = nested;
    }
  }
  enter_layer(-1);
}

void Weights::enter_layer(int layer) {
  layer_ = layer;
  scope_ = layer < 0 ? root_ : text("{}{}.{}.", root_, file_.container == Container::gguf ? "blk" : "layers", layer);
}

void Weights::enter_scope(Names prefix) { scope_ = file_.container == Container::gguf ? prefix.gguf : prefix.hub; }

void Weights::enter_scope(std::string prefix, Container naming) {
  scope_ = std::move(prefix);
  naming_ = naming;
}

std::string Weights::full_name(Names names) const {
  const std::string name(naming_ == Container::gguf ? names.gguf : names.hub);
  return name.starts_with("lm_head.") ? head_root_ + name : scope_ + name;
}

bool Weights::has(Names names) const { return has_weight(file_, full_name(names)); }

// MLX's converters transpose the convolutions in the same step.
bool Weights::norms_include_one() const {
  if (norms_include_one_) return *norms_include_one_;
  return file_.container == Container::gguf || std::ranges::any_of(file_.tensors, [](const auto& entry) {
           return entry.first.ends_with("linear_attn.conv1d.weight") && entry.second.columns() == 1;
         });
}

bool Weights::is_from_mlx() const {
  return file_.container == Container::safetensors &&
         (!head_root_.empty() || !file_.packed_u32.empty() || norms_include_one());
}

LazyTensor Weights::source(Names names) const {
  const std::string name = full_name(names);
  const std::optional<LazyTensor> converted = find_converted(file_, name);
  LazyTensor tensor = converted ? *converted : lazy_copy(file_.tensor(name));
  for (const HostTensor& part : tensor.sources) fingerprint_->add(part);
  if (!converted) tensor.outline = tensor.sources.front();
  if (is_packed_coarsely(file_, tensor)) {
    if (file_.appendix) {
      fail(
          "{} is an export, whose facts would not survive --quantize {}; use Q8_0, or export its source again with "
          "that",
          file_.path.string(), info(*file_.quantize).name);
    }
    const auto label = std::as_bytes(std::span(info(*file_.quantize).name));
    const HostTensor mark{.name = "--quantize", .bytes = label};
    fingerprint_->add(mark);
    fingerprint_->add_sample(mark);
  }
  return tensor;
}

HostTensor Weights::tensor(Names names) const { return filled(source(names)); }

void Weights::expect_matrix(const HostTensor& tensor, size_t dimensions) const {
  if (tensor.shape.size() != dimensions || tensor.columns() % 32 != 0) {
    fail("{}: {} must be {} whose rows are a multiple of 32 long, but has {} dimensions and rows of {}",
         file_.path.string(), tensor.name, dimensions == 2 ? "a matrix" : "a stack of matrices", tensor.shape.size(),
         tensor.columns());
  }
}

const Weight* Weights::matrix(Names names, Use use) {
  const LazyTensor found = source(names);
  expect_matrix(found.outline, 2);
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
  this->count({part, {part}});
  totals_.names.back() = full_name(names);
  return keep(part, Use::matmul);
}

// Blocks of zero bytes are zeros in every type.
const Weight* Weights::columns(Names names, ColumnGroup group) {
  const LazyTensor whole = source(names);
  const HostTensor& outline = whole.outline;
  expect_matrix(outline, 2);
  if (outline.columns() % (group.of * std::max(32, info(outline.type).block_elements)) != 0) {
    fail("{}: the rows of {} cannot be cut in {} between blocks", file_.path.string(), outline.name, group.of);
  }
  const std::vector<int64_t> shape{outline.rows() * group.copies, outline.columns() / group.of * group.copies};
  LazyTensor part{{.name = text("part {} of {}", group.index, outline.name), .type = outline.type, .shape = shape},
                  whole.sources};
  part.write_row = [&, size = outline.row_bytes() / group.of](int64_t row, std::byte* out) {
    std::vector<std::byte> stored(outline.row_bytes());
    whole.write_row(row % outline.rows(), stored.data());
    std::fill_n(out, size * group.copies, std::byte{});
    std::copy_n(&stored[group.index * size], size, out + row / outline.rows() * size);
  };
  count(part);
  totals_.names.back() = outline.name;
  return keep(part, Use::matmul);
}

const Weight* Weights::stack(Names names, double used) {
  const LazyTensor found = source(names);
  expect_matrix(found.outline, 3);
  count(found, used);
  return keep(found, Use::matmul);
}

const Weight* Weights::stack(std::string_view before, int count, std::string_view after, double used) {
  std::vector<LazyTensor> matrices;
  for (int index = 0; index < count; ++index) {
    const std::string name = text("{}{}{}", before, index, after);
    LazyTensor& part = matrices.emplace_back(source({name, name}));
    expect_matrix(part.outline, 2);
    if (part.outline.rows() * count > max_dimension) {
      fail("{}: {} is far too large for its role", file_.path.string(), part.outline.name);
    }
    part.outline.file.reset();  // it is copied
    this->count(part, used);
  }
  return keep(stacked(text("{}{}*{}", scope_, before, after), std::move(matrices)), Use::matmul);
}

// A table that had to be converted could not stay in its file.
HostTensor Weights::ngram_shard(Names names) const {
  const std::string name = full_name(names);
  if (file_.container == Container::safetensors && !file_.tensors.contains(name) && has(names) &&
      !file_.packed_u32.contains(name)) {
    fail("{}: a quantised n-gram table such as {} is not supported; use the model's GGUF, MLX or BF16 files",
         file_.path.string(), name);
  }
  return tensor(names);
}

const NgramTable* Weights::ngram_table(NgramTable table) {
  table.check();
  for (const HostTensor& shard : table.shards) {
    totals_.parameters += shard.elements();
    totals_.bytes_by_type[shard.type] += shard.bytes.size();
    totals_.stored_bytes_by_type[shard.type] += shard.bytes.size();
    fingerprint_->add(shard);
    fingerprint_->add_sample(shard);
  }
  return tables_.emplace_back(std::make_unique<NgramTable>(std::move(table))).get();
}

Linear::Segment Weights::projection(Names names, Gain on_bias) {
  const std::string hub(names.hub);
  const std::string gguf(names.gguf);
  Linear::Segment segment{matrix({hub + ".weight", gguf + ".weight"})};
  if (has({hub + ".bias", gguf + ".bias"})) segment.bias = parameters({hub + ".bias", gguf + ".bias"}, {}, on_bias);
  return segment;
}

const Weight* Weights::parameters(Names names, const std::function<float(float)>& change, Gain gain) {
  LazyTensor stored = source(names);
  HostTensor& found = stored.outline;
  if (found.shape.size() == 3 && found.columns() == 1) found.shape.pop_back();  // MLX's convolution
  if (found.elements() > max_dimension) fail("{}: {} is far too large for its role", file_.path.string(), found.name);
  count(stored);
  std::vector<float> values = filled(stored).to_floats();
  if (change) std::ranges::transform(values, values.begin(), change);
  if (found.name.ends_with("norm.weight")) {
    std::vector<float> rounded = values;  // as MLX stores them once it has added 1
    for (float& value : rounded) value = from_bf16(to_bf16(value));
    const std::string_view bytes(reinterpret_cast<const char*>(rounded.data()), rounded.size() * sizeof(float));
    totals_.hash_of_norms = hash(bytes, totals_.hash_of_norms);
  }
  for (int64_t at = 0; at < std::min<int64_t>(gain.elements, std::ssize(values)); ++at) values[at] *= gain.factor;
  return keep(make_tensor(found.name, {found.rows(), found.columns()}, values), Use::parameters);
}

const Weight* Weights::derived(std::string name, std::span<const float> values) {
  return keep(make_tensor(std::move(name), {std::ssize(values)}, values), Use::parameters);
}

void Weights::count(const LazyTensor& found, double read_per_token) {
  const HostTensor& tensor = found.outline;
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
  const HostTensor& stored = tensor.bytes.empty() ? found.sources.front() : tensor;
  const bool counts_as_stored = file_.tensors.contains(stored.name) && !is_packed_coarsely(file_, found);
  const Type stored_type = counts_as_stored ? stored.type : tensor.type;
  totals_.stored_bytes_by_type[stored_type] += byte_count(stored_type, tensor.elements());
  fingerprint_->add_sample(stored);
}

const Weight* Weights::keep(const LazyTensor& tensor, Use use) {
  return keep(backend_ != nullptr ? filled(tensor) : tensor.outline, use);
}

const Weight* Weights::keep(const HostTensor& tensor, Use use) {
  if (backend_ != nullptr) return weights_.emplace_back(backend_->load(tensor, use)).get();
  Weight& weight = *weights_.emplace_back(std::make_unique<Weight>());
  weight.name = tensor.name;
  weight.type = tensor.type;
  weight.rows = static_cast<int>(tensor.rows());
  weight.columns = static_cast<int>(tensor.columns());
  return &weight;
}

}  // namespace silt
