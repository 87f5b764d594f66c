#include "export/export.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "export/model_folder.h"
#include "formats/gguf.h"
#include "formats/gguf_writer.h"
#include "formats/safetensors.h"

namespace silt {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

size_t total_bytes(const TensorMap& tensors) {
  size_t total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.rows() * tensor.row_bytes();
  return total;
}

Appendix make_appendix(const ModelFile& file, PocketContents pocket, const Widened& widened, uint64_t salt) {
  pocket.waiting.clear();
  pocket.fingerprint ^= file.appendix ? file.appendix->salt : 0;
  pocket.fingerprint ^= salt;
  Safetensors entries = pocket_entries(pocket);
  return {salt,
          widened.old_width,
          widened.new_width,
          widened.retyped,
          std::move(entries.metadata),
          std::move(entries.tensors)};
}

void write_whole(const Path& path, std::string_view content) {
  OutputFile out(path);
  out.write(content);
  out.finish();
}

std::vector<std::vector<OutputTensor>> split(std::span<const OutputTensor> tensors, size_t shard_bytes) {
  std::vector<std::vector<OutputTensor>> shards;
  size_t filled = 0;
  for (const OutputTensor& tensor : tensors) {
    if (shards.empty() || filled + tensor.size > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += tensor.size;
  }
  for (auto& shard : shards) {  // the format has no padding, so odd sizes go last to keep the others aligned
    std::ranges::stable_sort(shard, std::greater(),
                             [](const auto& tensor) { return std::countr_zero(tensor.size | 8U); });
  }
  return shards;
}

}  // namespace

Export::Export(const ModelFile& file, const PocketContents& pocket, std::optional<uint64_t> salt)
    : file_(file), widened_(widen(file, pocket)) {
  if (salt) appendix_ = make_appendix(file, pocket, widened_, *salt);
}

size_t Export::old_bytes() const {
  size_t total = total_bytes(file_.tensors) + total_bytes(file_.packed_u32);
  for (const auto& [name, tensor] : file_.unreadable) {
    if (!file_.packed_u32.contains(name)) total += tensor.stored.bytes.size();
  }
  return total;
}

size_t Export::new_bytes() const {
  size_t total = appendix_ ? total_bytes(appendix_->originals) + total_bytes(appendix_->pocket_tensors) : 0;
  for (const OutputTensor& tensor : widened_.tensors) total += tensor.size;
  return total;
}

void Export::write(const Path& path, size_t shard_bytes, const std::function<void(size_t)>& on_written) const {
  if (file_.container == Container::gguf) return write_file(path, on_written);
  write_shards(path, shard_bytes, on_written);
  write_side_files(path);
}

void Export::write_file(const Path& path, const std::function<void(size_t)>& on_written) const {
  const std::string width = gguf_value(static_cast<uint32_t>(new_width()));
  const std::string width_key =
      file_.metadata.string("general.architecture") +
      (widened_.shared_expert ? ".expert_shared_feed_forward_length" : ".feed_forward_length");
  RawMetadata settings = file_.raw_metadata;
  std::erase_if(settings,
                [&](const auto& entry) { return entry.first.starts_with("split.") || entry.first == width_key; });
  settings.emplace_back(width_key, width);

  OutputFile out(path, on_written);
  write_gguf(out, settings, widened_.tensors, gguf_alignment(file_.metadata));
  if (appendix_) write_appendix(out, *appendix_);
  out.finish();
}

void Export::write_shards(const Path& folder, size_t shard_bytes, const std::function<void(size_t)>& on_written) const {
  const auto shards = split(widened_.tensors, shard_bytes);
  StringMap metadata = read_safetensors(file_.path / safetensors_shard_names(file_.path).front()).metadata;
  const std::string format = metadata["format"] == "mlx" ? "mlx" : "pt";
  Json places = Json::object();
  size_t total = 0;
  for (size_t index = 0; index < shards.size(); ++index) {
    const std::string name = shards.size() == 1 ? safetensors_single_name
                                                : text("model-{:05}-of-{:05}.safetensors", index + 1, shards.size());
    OutputFile out(folder / name, on_written);
    out.write(safetensors_header(shards[index], {{"format", format}}));
    for (const OutputTensor& tensor : shards[index]) {
      tensor.write(out);
      places[tensor.name] = name;
      total += tensor.size;
    }
    out.finish();
  }
  write_whole(folder / safetensors_index_name,
              Json{{"metadata", {{"total_size", total}}}, {"weight_map", places}}.dump(2) + "\n");
}

// config.json comes last: nothing loads a folder without it.
void Export::write_side_files(const Path& folder) const {
  constexpr size_t largest_side_file = 256'000'000;
  for (const fs::directory_entry& entry : fs::directory_iterator(file_.path)) {
    const std::string name = entry.path().filename();
    if (is_side_file(name) && entry.is_regular_file()) write_whole(folder / name, read_file(entry, largest_side_file));
  }
  if (appendix_) {
    OutputFile out(folder / appendix_file_name);
    write_appendix(out, *appendix_);
    out.finish();
  }
  Json config = Json::parse(read_file(file_.path / "config.json", largest_side_file));
  Json& text_config =
      config.contains("text_config") && config["text_config"].is_object() ? config["text_config"] : config;
  text_config[widened_.shared_expert ? "shared_expert_intermediate_size" : "intermediate_size"] = new_width();
  text_config.erase("tensorfold_learned_neurons");  // it counts from the MLP's end
  for (const char* key : {"quantization", "quantization_config"}) {
    if (!config.contains(key) || !config[key].is_object()) continue;
    for (const auto& [module, group] : widened_.mlx_groups) config[key][module] = {{"group_size", group}, {"bits", 8}};
  }
  write_whole(folder / "config.json", config.dump(2) + "\n");
}

uint64_t new_salt() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

void check_exportable(const Model& model) {
  if (std::ranges::all_of(model.layers(), [](const Layer& layer) { return layer.mlp.has_value(); })) return;
  fail("{} cannot be exported: it has no shared expert, so other engines have no place for taught neurons",
       model.file().path.string());
}

std::vector<Path> source_paths(const ModelFile& file) {
  if (file.container == Container::gguf) {
    const std::vector<std::string> parts = gguf_part_names(file.path.string());
    return {parts.begin(), parts.end()};
  }
  std::vector<Path> paths{file.path};
  for (const fs::directory_entry& entry : fs::directory_iterator(file.path)) paths.push_back(entry);  // may be links
  return paths;
}

}  // namespace silt
