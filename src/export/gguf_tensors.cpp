#include "export/gguf_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/conversion.h"
#include "models/rope.h"

namespace silt {
namespace {

using IndexMap = std::function<int64_t(int64_t)>;  // from a GGUF's row or column to the folder's

LazyTensor with_rows(const LazyTensor& tensor, const IndexMap& source_row) {
  return source_row ? gathered(tensor, tensor.outline.shape, source_row) : tensor;
}

// Columns move in runs of `run`.
LazyTensor with_columns(LazyTensor tensor, int64_t run, const IndexMap& source_column) {
  if (run % info(tensor.outline.type).block_elements != 0) tensor = requantized(tensor, Type::f32);
  tensor.write_row = [=, outline = tensor.outline, write = tensor.write_row](int64_t row, std::byte* out) {
    std::vector<std::byte> stored(outline.row_bytes());
    write(row, stored.data());
    const auto size = [&](int64_t columns) { return byte_count(outline.type, columns); };
    for (int64_t column = 0; column < outline.columns(); column += run) {
      std::memcpy(out + size(column), &stored[size(source_column(column))], size(run));
    }
  };
  return tensor;
}

// Llama's RoPE pairs neighbours in a GGUF, and the two halves of a head in a folder.
IndexMap interleaved_halves(int64_t head_size) {
  return [=](int64_t row) { return row - row % head_size + row % 2 * (head_size / 2) + row % head_size / 2; };
}

// A folder keeps the value heads of a key head together, and a GGUF deals them out in turn.
IndexMap tiled_heads(const DeltaNet& op, int64_t head_size, int64_t first = 0) {
  return [=, keys = op.key_heads, ratio = op.value_heads / op.key_heads](int64_t index) {
    const int64_t head = (index - first) / head_size;
    return index < first ? index
                         : first + (head % keys * ratio + head / keys) * head_size + (index - first) % head_size;
  };
}

class Converter {
 public:
  explicit Converter(const Model& model) : model_(model), config_(model.file()), names_(model.file(), nullptr) {
    if (config_.family() == Family::qwen35 && !names_.norms_include_one()) norm_offset_ = 1;
  }

  std::vector<LazyTensor> all() && {
    add("token_embd.weight", read("embed_tokens.weight"));
    add_norm({"norm", "output_norm"});
    if (model_.head_matrix()->name.ends_with("lm_head.weight")) add("output.weight", read("lm_head.weight"));
    add_rope_divisors();
    for (int index = 0; const Layer& layer : model_.layers()) {
      names_.enter_layer(index);
      prefix_ = text("blk.{}.", index++);
      add_norm({"input_layernorm", "attn_norm"});
      add_norm({"post_attention_layernorm", config_.family() == Family::qwen35 ? "post_attention_norm" : "ffn_norm"});
      std::visit([&](const auto& mixer) { add_mixer(mixer.op); }, layer.mixer);
      for (const std::string_view part : {"gate", "up", "down"}) {
        add_projection({text("mlp.{}{}_proj", layer.moe ? "shared_expert." : "", part),
                        text("ffn_{}{}", part, layer.moe ? "_shexp" : "")});
        if (layer.moe) add(text("ffn_{}_exps.weight", part), experts(part));
      }
      if (!layer.moe) continue;
      add("ffn_gate_inp.weight", requantized(read("mlp.gate.weight"), Type::f32));
      add_floats({"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"});
    }
    return std::move(tensors_);
  }

 private:
  LazyTensor read(std::string_view hub) const {
    const std::string name = names_.full_name({hub});
    const std::optional<LazyTensor> quantized = find_quantized(model_.file(), name);
    return quantized ? *quantized : lazy_copy(model_.file().tensor(name));
  }

  void add(std::string_view name, LazyTensor tensor) {
    tensor.outline.name = prefix_ + std::string(name);
    tensors_.push_back(std::move(tensor));
  }

  // In F32: a vector, or a matrix if its rows are longer than 1.
  void add_floats(Names names, const IndexMap& source_row = {}, const std::function<float(float)>& change = {},
                  int64_t columns = 1) {
    const std::vector<float> stored = read(names.hub).make().to_floats();
    std::vector<float> values(stored.size());
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const float value = stored[source_row ? source_row(at / columns) * columns + at % columns : at];
      values[at] = change ? change(value) : value;
    }
    std::vector<int64_t> shape{std::ssize(values) / columns};
    if (columns > 1) shape.push_back(columns);
    add(names.gguf, lazy_copy(make_tensor("", shape, values)));
  }

  void add_norm(Names module) {
    add_floats({text("{}.weight", module.hub), text("{}.weight", module.gguf)}, {},
               [&](float weight) { return norm_offset_ + weight; });
  }

  void add_bias(Names module, const IndexMap& source_row) {
    const std::string bias = text("{}.bias", module.hub);
    if (names_.has({bias})) add_floats({bias, text("{}.bias", module.gguf)}, source_row);
  }

  void add_projection(Names module, const IndexMap& source_row = {}) {
    add(text("{}.weight", module.gguf), with_rows(read(text("{}.weight", module.hub)), source_row));
    add_bias(module, source_row);
  }

  void add_mixer(const Attention& op) {
    const bool interleaved = config_.family() == Family::llama || config_.family() == Family::smollm3;
    const IndexMap order = interleaved ? interleaved_halves(op.head_size) : IndexMap();
    add_projection({"self_attn.q_proj", "attn_q"}, order);
    add_projection({"self_attn.k_proj", "attn_k"}, order);
    add_projection({"self_attn.v_proj", "attn_v"});
    add_projection({"self_attn.o_proj", "attn_output"});
    if (op.q_norm) add_norm({"self_attn.q_norm", "attn_q_norm"});
    if (op.k_norm) add_norm({"self_attn.k_norm", "attn_k_norm"});
  }

  void add_mixer(const DeltaNet& op) {
    const IndexMap heads = tiled_heads(op, 1);
    const IndexMap values = tiled_heads(op, op.value_size);
    const IndexMap channels = tiled_heads(op, op.value_size, int64_t{2} * op.key_heads * op.key_size);
    add_projection({"linear_attn.in_proj_qkv", "attn_qkv"}, channels);
    add_projection({"linear_attn.in_proj_z", "attn_gate"}, values);
    add_projection({"linear_attn.in_proj_a", "ssm_alpha"}, heads);
    add_projection({"linear_attn.in_proj_b", "ssm_beta"}, heads);
    add("ssm_out.weight", with_columns(read("linear_attn.out_proj.weight"), op.value_size, values));
    add_bias({"linear_attn.out_proj", "ssm_out"}, {});
    add_floats({"linear_attn.conv1d.weight", "ssm_conv1d.weight"}, channels, {}, DeltaNet::taps);
    add_floats({"linear_attn.A_log", "ssm_a"}, heads, [](float a_log) { return -std::exp(a_log); });
    add_floats({"linear_attn.dt_bias", "ssm_dt.bias"}, heads);
    add_floats({"linear_attn.norm.weight", "ssm_norm.weight"});
  }

  LazyTensor experts(std::string_view part) const {
    if (const std::string name = text("mlp.switch_mlp.{}_proj.weight", part); names_.has({name})) return read(name);
    if (constexpr std::string_view fused = "mlp.experts.gate_up_proj"; names_.has({fused})) {
      if (part == "down") return read("mlp.experts.down_proj");
      const LazyTensor both = read(fused);
      std::vector<int64_t> shape = both.outline.shape;
      const int64_t rows = shape[1] /= 2;
      return gathered(both, shape,
                      [rows, half = part == "up" ? 1 : 0](int64_t row) { return row + (row / rows + half) * rows; });
    }
    std::vector<LazyTensor> matrices(expert_count(config_));
    for (int index = 0; LazyTensor& matrix : matrices)
      matrix = read(text("mlp.experts.{}.{}_proj.weight", index++, part));
    return stacked("", std::move(matrices));
  }

  void add_rope_divisors() {
    if (rope_scaling(config_) != RopeScaling::llama3) return;
    const auto* attention = std::get_if<AttentionBlock>(&model_.layers().front().mixer);
    if (attention == nullptr) fail("a GGUF of this architecture cannot hold Llama 3's RoPE scaling");
    std::vector<float> divisors = plain_rope_frequencies(config_, attention->op.head_size);
    const std::vector<float> scaled = rope_frequencies(config_, attention->op.head_size);
    std::ranges::transform(divisors, scaled, divisors.begin(), std::divides());
    add("rope_freqs.weight", lazy_copy(make_tensor("", {std::ssize(divisors)}, divisors)));
  }

  const Model& model_;
  ModelConfig config_;
  Weights names_;  // only finds them
  float norm_offset_ = 0;
  std::string prefix_;
  std::vector<LazyTensor> tensors_;
};

}  // namespace

std::vector<LazyTensor> gguf_tensors(const Model& model) { return Converter(model).all(); }

}  // namespace silt
