#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "formats/json.h"

namespace silt {
namespace {

using Json = nlohmann::json;

constexpr uint64_t max_header_bytes = 100'000'000;  // the format's own limit; also applied to the index
constexpr size_t max_dimensions = 8;
constexpr size_t max_integers = 1024;
constexpr size_t header_alignment = 8;
constexpr const char* metadata_key = "__metadata__";

[[noreturn]] void damaged(const std::string& source, const std::string& name, std::string_view cause) {
  fail("{} is damaged: the entry {} {}", source, printable(name), cause);
}

bool has_sizes(const Json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::all_of(entry[key].begin(), entry[key].end(), [](const Json& size) { return size.is_number_unsigned(); });
}

std::string_view header_of(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  uint64_t size = 0;
  if (content.size() < sizeof size) fail("{} is cut off: it has only {} bytes", source, content.size());
  if (need) need(sizeof size);
  reject_lfs_pointer(bytes, source);
  std::memcpy(&size, content.data(), sizeof size);
  if (size > max_header_bytes)
    fail("{} is damaged or not a safetensors file: it claims a {}-byte header", source, size);
  if (size > content.size() - sizeof size) {
    fail("{} is cut off: its header runs past the end of its {} bytes", source, content.size());
  }
  if (need) need(sizeof size + size);
  return content.substr(sizeof size, size);
}

StringMap read_metadata(const Json& entry, const std::string& source) {
  if (entry.is_null()) return {};
  if (!entry.is_object()) damaged(source, metadata_key, "is not an object");
  StringMap metadata;
  for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
    if (!value.is_string()) damaged(source, metadata_key, "holds a value that is not a string");
    metadata[key] = value.get<std::string>();
  }
  return metadata;
}

// Adds one tensor to `file`, and returns the bytes that it covers.
std::span<const std::byte> add_tensor(const std::string& name, const Json& entry, std::span<const std::byte> data,
                                      const std::string& source, Safetensors& file) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) damaged(source, name, "has no dtype");
  if (!has_sizes(entry, "shape") || entry["shape"].size() > max_dimensions) damaged(source, name, "has no valid shape");
  if (!has_sizes(entry, "data_offsets") || entry["data_offsets"].size() != 2) damaged(source, name, "has no offsets");
  const auto begin = entry["data_offsets"][0].get<uint64_t>();
  const auto end = entry["data_offsets"][1].get<uint64_t>();
  if (begin > end) damaged(source, name, "ends before it begins");
  if (end > data.size()) {
    fail("{} is cut off: the tensor {} runs past its end; download or copy it again", source, printable(name));
  }
  const auto bytes = data.subspan(begin, end - begin);
  const auto dtype = entry["dtype"].get<std::string>();
  const auto* known = std::ranges::find(all_types, dtype, &TypeInfo::name);
  const bool readable = known != all_types.end() && !is_packed(known->type);
  if (dtype == "I64" && !bytes.empty() && bytes.size() <= max_integers * sizeof(int64_t)) {
    const std::span integers(file.integers[name] = std::vector<int64_t>(bytes.size() / sizeof(int64_t)));
    std::ranges::copy(bytes.first(integers.size_bytes()), std::as_writable_bytes(integers).begin());
  }
  HostTensor tensor{.name = name, .type = readable ? known->type : Type::f32, .shape = entry["shape"], .bytes = bytes};
  if (!readable) file.unreadable[name] = {.type_name = printable(dtype), .stored = tensor};
  if (!readable && dtype != "U32") return bytes;
  if (checked_byte_count(tensor, source) != bytes.size()) damaged(source, name, "has a size that its shape denies");
  (readable ? file.tensors : file.packed_u32)[name] = std::move(tensor);
  return bytes;
}

}  // namespace

Safetensors parse_safetensors(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need) {
  const std::string_view header = header_of(bytes, source, need);
  const auto data = bytes.subspan(sizeof(uint64_t) + header.size());
  const Json entries = parse_json_object(header, source);
  Safetensors file;
  std::vector<std::pair<const std::byte*, size_t>> extents;
  for (const auto& [name, entry] : entries.get_ref<const Json::object_t&>()) {
    if (name == metadata_key) {
      file.metadata = read_metadata(entry, source);
    } else if (const auto extent = add_tensor(name, entry, data, source, file); !extent.empty()) {
      extents.emplace_back(extent.data(), extent.size());
    }
  }
  std::ranges::sort(extents);
  const auto overlap = [](const auto& first, const auto& second) { return first.first + first.second > second.first; };
  if (std::ranges::adjacent_find(extents, overlap) != extents.end()) fail("{} is damaged: its tensors overlap", source);
  return file;
}

Safetensors read_safetensors(const Path& path) {
  const auto mapping = std::make_shared<const MappedFile>(path);
  Safetensors file = parse_safetensors(mapping->bytes(), path.string());
  for (auto& [name, tensor] : file.tensors) tensor.file = mapping;
  for (auto& [name, tensor] : file.packed_u32) tensor.file = mapping;
  for (auto& [name, tensor] : file.unreadable) tensor.stored.file = mapping;
  return file;
}

std::string safetensors_header(std::span<const OutputTensor> tensors, const StringMap& metadata) {
  Json entries = Json::object();
  for (const auto& [key, value] : metadata) entries[metadata_key][key] = value;
  size_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    if (entries.contains(tensor.name)) fail("safetensors cannot hold two entries named {}", tensor.name);
    entries[tensor.name] = {
        {"dtype", tensor.type_name}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.size}}};
    offset += tensor.size;
  }
  std::string header = entries.dump();
  const uint64_t size = (header.size() + header_alignment - 1) / header_alignment * header_alignment;
  if (size > max_header_bytes) fail("a safetensors header cannot exceed {}", human_bytes(max_header_bytes));
  header.resize(size, ' ');
  return stored_bytes(size) + header;
}

std::string serialize_safetensors(std::span<const HostTensor> tensors, const StringMap& metadata) {
  std::vector<OutputTensor> described;
  for (const HostTensor& tensor : tensors) {
    if (is_packed(tensor.type)) fail("safetensors cannot hold {}, which is {}", tensor.name, info(tensor.type).name);
    described.push_back(copy_of(tensor));
  }
  std::string content = safetensors_header(described, metadata);
  for (const HostTensor& tensor : tensors) {
    content += std::string_view(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  return content;
}

std::vector<std::string> safetensors_shard_names(const Path& folder) {
  const Path path = folder / safetensors_index_name;
  if (!std::filesystem::exists(path)) return {safetensors_single_name};
  const Json index = parse_json_object(read_file(path, max_header_bytes), path.string());
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) fail("{} has no weight_map", path.string());
  std::set<std::string> names;
  for (const Json& shard : index["weight_map"]) {
    if (!shard.is_string() || !stays_inside(shard.get_ref<const std::string&>())) {
      fail("{} names the shard {}, which is not a file inside its folder", path.string(), printable(shard.dump()));
    }
    names.insert(shard.get<std::string>());
  }
  return {names.begin(), names.end()};
}

ModelFile open_safetensors_folder(const Path& folder) {
  return open_safetensors_folder(folder, [&](const std::string& name) { return read_safetensors(folder / name); });
}

ModelFile open_safetensors_folder(const Path& folder,
                                  const std::function<Safetensors(const std::string&)>& read_shard) {
  const Path config = folder / "config.json";
  if (!std::filesystem::exists(config)) {
    fail("{} has no config.json: name a Hugging Face model's folder, or a GGUF file itself", folder.string());
  }
  if (const Path marker = folder / ".tensorfold-save-pending"; std::filesystem::exists(marker)) {
    fail(
        "{} shows that a save by TensorFold did not finish, so the weights may be half written; let TensorFold finish "
        "it",
        marker.string());
  }
  ModelFile file{.container = Container::safetensors, .path = folder, .metadata = {.source = config.string()}};
  read_json_metadata(config, "", file.metadata);
  if (const Path generation = folder / "generation_config.json"; std::filesystem::exists(generation)) {
    read_json_metadata(generation, "generation.", file.metadata);
  }
  for (const std::string& name : safetensors_shard_names(folder)) {
    Safetensors shard = read_shard(name);
    for (auto& [key, integers] : shard.integers) file.metadata.entries[key] = std::move(integers);
    file.adopt(std::move(shard.tensors), std::move(shard.unreadable));
    file.packed_u32.merge(shard.packed_u32);
  }
  return file;
}

}  // namespace silt
