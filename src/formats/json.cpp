#include "formats/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace silt {
namespace {

using Json = nlohmann::json;

constexpr int max_json_depth = 64;
constexpr size_t max_metadata_file_bytes = 32'000'000;
constexpr size_t max_key_bytes = 512;
constexpr size_t max_metadata_keys = 250'000;

void add_list(const Json& list, const std::string& key, Metadata& metadata) {
  const auto all = [&](auto is_kind) { return std::all_of(list.begin(), list.end(), is_kind); };
  if (all([](const Json& item) { return item.is_number_integer() || item.is_boolean(); })) {
    std::vector<int64_t> integers;
    for (const Json& item : list) integers.push_back(item.is_boolean() ? item.get<bool>() : item.get<int64_t>());
    metadata.entries[key] = std::move(integers);
  } else if (all([](const Json& item) { return item.is_number(); })) {
    metadata.entries[key] = list.get<std::vector<double>>();
  } else if (all([](const Json& item) { return item.is_string(); })) {
    metadata.entries[key] = list.get<std::vector<std::string>>();
  }
}

void flatten(const Json& object, const std::string& prefix, const Path& path, Metadata& metadata) {
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    const std::string key = prefix + name;
    if (key.size() > max_key_bytes)
      fail("{} has a key of over {} bytes: {}", path.string(), max_key_bytes, printable(key));
    if (metadata.entries.size() > max_metadata_keys)
      fail("{} has more than {} settings", path.string(), max_metadata_keys);
    if (value.is_object()) {
      flatten(value, key + ".", path, metadata);
    } else if (value.is_array()) {
      add_list(value, key, metadata);
    } else if (value.is_boolean()) {
      metadata.entries[key] = value.get<bool>();
    } else if (value.is_number_integer()) {
      metadata.entries[key] = value.get<int64_t>();
    } else if (value.is_number()) {
      metadata.entries[key] = value.get<double>();
    } else if (value.is_string()) {
      metadata.entries[key] = value.get<std::string>();
    }
  }
}

}  // namespace

void check_json_depth(std::string_view json, std::string_view source) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += letter == '\\' ? 1 : 0;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > max_json_depth) {
      fail("{} nests JSON more than {} deep", source, max_json_depth);
    }
  }
}

Json parse_json_object(std::string_view json, std::string_view source) {
  check_json_depth(json, source);
  try {
    Json value = Json::parse(json);
    if (!value.is_object()) fail("{} holds a JSON {} instead of an object", source, value.type_name());
    return value;
  } catch (const Json::exception& error) {
    fail("{} is damaged or cut off: {}", source, printable(error.what()));
  }
}

void read_json_metadata(const Path& path, const std::string& prefix, Metadata& metadata) {
  flatten(parse_json_object(read_file(path, max_metadata_file_bytes), path.string()), prefix, path, metadata);
}

}  // namespace silt
