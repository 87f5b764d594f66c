#include "vision/tower.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "vision/tower_inputs.h"

namespace silt {
namespace {

constexpr int64_t max_tower_dimension = 1 << 20;

int64_t matmul_width(int64_t count) { return (count + 31) / 32 * 32; }

// Rows from `first` on, in a matrix that has zeros everywhere else. Blocks of zero bytes are zeros in every type.
LazyTensor padded(LazyTensor tensor, int64_t first, int64_t count, std::vector<int64_t> shape) {
  const size_t stored_bytes = tensor.outline.row_bytes();
  tensor.outline.shape = std::move(shape);
  tensor.write_row = [=, bytes = tensor.outline.row_bytes(), write = tensor.write_row](int64_t row, std::byte* out) {
    const size_t written = row < count ? stored_bytes : 0;
    if (row < count) write(first + row, out);
    std::memset(out + written, 0, bytes - written);
  };
  return tensor;
}

}  // namespace

VisionTower::VisionTower(const TowerFiles& files, Backend* backend, bool packs)
    : files_(files), backend_(backend), packs_(packs) {
  load_embeddings();
  for (int layer = 0; layer < files.config.layers; ++layer) blocks_.push_back(load_block(text("v.blk.{}.", layer)));
  final_norm_ = load_norm("v.post_ln");
  if (files.config.design == TowerDesign::qwen) {
    projector_ = {load_projection("mm.0", {}), load_projection("mm.2", {})};
  } else {
    projector_ = {load_projection("mm.model.fc", {})};
  }
  try {
    forward_ = build();
  } catch (const Error& error) {
    fail("{}: the vision tower's tensors do not fit its settings: {}", files.path.string(), error.what());
  }
}

const LazyTensor& VisionTower::tensor(const std::string& name) const {
  const auto found = files_.tensors.find(name);
  if (found == files_.tensors.end()) {
    fail("{}: the vision tower lacks the tensor that an mmproj calls {}", files_.path.string(), name);
  }
  const HostTensor& outline = found->second.outline;
  if (outline.elements() == 0 || std::max(outline.rows(), outline.columns()) > max_tower_dimension) {
    fail("{}: {} has the impossible shape {} by {}", files_.path.string(), name, outline.rows(), outline.columns());
  }
  return found->second;
}

const Weight* VisionTower::keep(const LazyTensor& tensor, Use use) {
  const bool is_matrix = use == Use::matmul;
  const Type stored = tensor.outline.type;
  const Type type = !is_matrix ? Type::f32 : packs_ && !is_packed(stored) ? Type::q8_0 : stored;
  const LazyTensor held = type == stored ? tensor : requantized(tensor, type);
  auto weight = backend_ != nullptr ? backend_->load(held.make(), use) : describe<Weight>(held.outline);
  return (is_matrix ? matrices_ : parameters_).emplace_back(std::move(weight)).get();
}

VisionTower::BiasedNorm VisionTower::load_norm(const std::string& module) {
  return {{keep(tensor(module + ".weight"), Use::parameters), files_.config.epsilon},
          keep(tensor(module + ".bias"), Use::parameters)};
}

Linear::Segment VisionTower::load_projection(const std::string& module, Part part) {
  const LazyTensor& weight = tensor(module + ".weight");
  const int64_t all_rows = weight.outline.rows();
  if (all_rows % part.of != 0) fail("{}: {} cannot be cut in {}", files_.path.string(), weight.outline.name, part.of);
  const int64_t count = all_rows / part.of;
  const int64_t rows = part.pads_rows ? matmul_width(count) : count;
  Linear::Segment segment{
      keep(padded(weight, part.index * count, count, {rows, matmul_width(weight.outline.columns())}), Use::matmul)};
  if (!files_.tensors.contains(module + ".bias")) return segment;

  const std::vector<float> all = tensor(module + ".bias").make().to_floats();
  if (std::ssize(all) != all_rows)
    fail("{}: {} has {} rows and {} biases", files_.path.string(), module, all_rows, all.size());
  std::vector<float> bias(rows);
  std::copy_n(all.begin() + part.index * count, count, bias.begin());
  segment.bias = keep(lazy_copy(make_tensor(module + ".bias", {rows}, bias)), Use::parameters);
  return segment;
}

VisionTower::Block VisionTower::load_block(const std::string& prefix) {
  Block block{load_norm(prefix + "ln1")};
  const bool is_merged = files_.tensors.contains(prefix + "attn_qkv.weight");
  for (int index = 0; const char* module : {"attn_q", "attn_k", "attn_v"}) {
    block.qkv.push_back(is_merged ? load_projection(prefix + "attn_qkv", {index++, 3})
                                  : load_projection(prefix + module, {}));
  }
  block.out = load_projection(prefix + "attn_out", {});
  block.mlp_norm = load_norm(prefix + "ln2");
  block.up = load_projection(prefix + "ffn_up", {.pads_rows = true});
  block.down = load_projection(prefix + "ffn_down", {});
  return block;
}

// A convolution with a patch's size and stride is a matmul. A still image is in both frames, so their weights add.
void VisionTower::load_embeddings() {
  const LazyTensor& kernel = tensor("v.patch_embd.weight");
  std::vector<float> sum = kernel.make().to_floats();
  if (const auto second = files_.tensors.find("v.patch_embd.weight.1"); second != files_.tensors.end()) {
    std::ranges::transform(sum, second->second.make().to_floats(), sum.begin(), std::plus());
  }
  const int64_t width = kernel.outline.shape.front();
  const int64_t columns = std::ssize(sum) / width;
  const LazyTensor matrix = lazy_copy(make_tensor(kernel.outline.name, {width, columns}, sum));
  patch_embedding_ = {keep(padded(matrix, 0, width, {width, matmul_width(columns)}), Use::matmul),
                      keep(tensor("v.patch_embd.bias"), Use::parameters)};

  const LazyTensor& table = tensor("v.position_embd.weight");
  const auto side = static_cast<int64_t>(std::sqrt(table.outline.rows()));
  if (side * side != table.outline.rows() || table.outline.columns() != width) {
    fail("{}: the vision tower's {} positions of width {} are no square of width {}", files_.path.string(),
         table.outline.rows(), table.outline.columns(), width);
  }
  if (backend_ != nullptr) position_table_ = table.make().to_floats();
}

VisionTower::Forward VisionTower::build() const {
  const TowerConfig& config = files_.config;
  const int width = patch_embedding_.weight->rows;
  const int head_size = width / config.heads;
  Forward forward;
  Graph& graph = forward.graph;
  forward.pixels = graph.input(patch_embedding_.weight->columns);
  forward.positions = graph.input(width);
  if (config.design == TowerDesign::qwen) forward.rotations = graph.input(head_size);
  const auto normalize = [&](Value x, const BiasedNorm& by) { return graph.layer_norm(x, by.norm, by.bias); };
  const auto project = [&](Value x, const Linear::Segment& by) { return graph.linear(x, {by}).front(); };

  Value x = graph.add(forward.positions, project(forward.pixels, patch_embedding_));
  for (const Block& block : blocks_) {
    const std::vector<Value> qkv = graph.linear(normalize(x, block.attention_norm), block.qkv);
    const Value mixed =
        graph.bidirectional_attention({qkv[0], qkv[1], qkv[2], config.heads, head_size, forward.rotations});
    x = graph.add(x, project(mixed, block.out));
    const Value hidden = graph.gelu(project(normalize(x, block.mlp_norm), block.up), config.activation);
    x = graph.add(x, project(hidden, block.down));
  }
  x = project(graph.select(normalize(x, final_norm_), config.merge * config.merge), projector_.front());
  if (projector_.size() > 1) x = project(graph.gelu(x, Gelu::Form::erf), projector_.back());
  forward.out = graph.result(x);
  return forward;
}

Capacity VisionTower::capacity(ImageSize tile) const {
  const int patches = PatchGrid(files_.config, tile).patches();
  return {patches, patches / (files_.config.merge * files_.config.merge), 1};
}

size_t VisionTower::weight_bytes(const Backend& backend) const {
  size_t bytes = 0;
  for (const auto& matrix : matrices_) bytes += backend.matrix_bytes(*matrix);
  for (const auto& vector : parameters_) bytes += sizeof(float) * vector->rows * vector->columns;
  return bytes;
}

size_t VisionTower::program_bytes(Backend& backend, ImageSize tile) const {
  return backend.program_bytes(forward_.graph, capacity(tile));
}

std::vector<float> VisionTower::encode(const Image& tile, int threads) {
  const Graph& graph = forward_.graph;
  const Capacity size = capacity(tile.size());
  const std::unique_ptr<Program> program = backend_->compile(graph, size);
  const PatchGrid grid(files_.config, tile.size(), threads);
  grid.write_pixels(tile, graph.width(forward_.pixels), pixels_);
  program->write(forward_.pixels, pixels_);
  if (tile.size() != last_size_) positions_ = grid.positions(position_table_, graph.width(forward_.positions));
  last_size_ = tile.size();
  program->write(forward_.positions, positions_);
  if (forward_.rotations) program->write(forward_.rotations, grid.rotations(graph.width(forward_.rotations)));
  Batch batch{.spans = {{.rows = size.tokens}}};
  for (int row = 0; row < size.tokens; row += size.tokens / size.outputs) batch.outputs.push_back(row);
  program->submit(batch);
  std::vector<float> rows(static_cast<size_t>(size.outputs) * token_width());  // paged in while the device works
  program->read_into(forward_.out, rows);
  return rows;
}

}  // namespace silt
