#include "pocket/pocket_file.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/system.h"
#include "formats/appendix.h"
#include "formats/json.h"
#include "pocket/migration.h"
#include "pocket/relatives.h"

namespace silt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin, source, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Fact, id, text, heading, before, subject, question, answer, reply,
                                                asked, questions, unrelated, origins, date, pinned)

namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "silt-pocket";

std::string hexadecimal(uint64_t fingerprint) { return text("{:016x}", fingerprint); }

// Hands out the rows of one of the file's tensors. A missing tensor has none.
class RowReader {
 public:
  RowReader(const Safetensors& file, std::string name, int width) : name_(std::move(name)), width_(width) {
    const auto found = file.tensors.find(name_);
    if (found == file.tensors.end()) return;
    if (found->second.shape.size() != 2 || found->second.columns() != width) refuse();
    values_ = found->second.to_floats();
    if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); })) {
      fail("its tensor {} holds values that are not numbers", name_);
    }
  }

  std::vector<float> take(int64_t rows) {
    if (rows < 0 || rows > (std::ssize(values_) - taken_) / width_) refuse();
    const auto first = values_.begin() + std::exchange(taken_, taken_ + rows * width_);
    return {first, values_.begin() + taken_};
  }

  void expect_end() const {
    if (taken_ != std::ssize(values_)) refuse();
  }

 private:
  [[noreturn]] void refuse() const { fail("its tensor {} does not fit its facts", name_); }

  std::string name_;
  int width_;
  std::vector<float> values_;
  int64_t taken_ = 0;
};

void read_contents(const Safetensors& file, int64_t layers, PocketContents& pocket) {
  const Json contents = parse_json_object(file.metadata.at("contents"), "its list of facts");
  contents.at("layers").get_to(pocket.layers);
  for (const int layer : pocket.layers) {
    if (layer < 0 || layer >= layers) fail("the model has no layer {}", layer);
  }
  if (pocket.layers[router_slot] >= pocket.layers[value_slot]) fail("its layers are out of order");

  std::vector<RowReader> readers;
  for (int slot = 0; slot < pocket_layers; ++slot) {
    for (const char* part : {"gate", "up", "down"}) readers.emplace_back(file, text("{}.{}", part, slot), pocket.width);
  }
  readers.emplace_back(file, "centroid", pocket.width);
  for (const Json& stored : contents.at("groups")) {
    Group group{.facts = stored.at("facts"), .rivals = stored.at("rivals")};
    const auto is_whole = [](const Fact& fact) {
      return !fact.id.empty() && !fact.reply.empty() && !fact.questions.empty();
    };
    if (group.facts.empty() || !std::ranges::all_of(group.facts, is_whole)) fail("a fact is incomplete");
    auto reader = readers.begin();
    for (int slot = 0; slot < pocket_layers; ++slot) {
      const int64_t count = stored.at("neurons").at(slot);
      group.neurons[slot] = {reader[0].take(count), reader[1].take(count), reader[2].take(count)};
      reader += 3;
    }
    group.centroid = reader->take(stored.at("frozen") ? 0 : 1);
    const size_t routers = group.facts.front().subject.empty() ? size_t{2} * pocket.width : 0;
    const bool fits = group.neurons[router_slot].gate.size() == routers &&
                      std::ssize(group.neurons[value_slot].gate) == int64_t{2} * pocket.width;
    if (!group.is_frozen() && !fits) fail("a group has the wrong number of neurons");
    const std::string name = group_name(group.facts);
    if (!pocket.groups.emplace(name, std::move(group)).second) fail("it lists a group twice");
  }
  std::ranges::for_each(readers, &RowReader::expect_end);
  pocket.waiting = contents.value("waiting", std::vector<Fact>());
  pocket.missed = contents.value("missed", std::set<std::string>());
  for (const Fact& fact : pocket.waiting) {
    if (fact.id.empty() || fact.text.empty()) fail("a fact is incomplete");
  }
}

// What a model would otherwise say. A pocket without neurons has any width.
PocketContents empty_pocket_like(Safetensors& file) {
  PocketContents pocket{.width = 1};
  const std::string& digits = file.metadata["fingerprint"];
  std::from_chars(digits.data(), digits.data() + digits.size(), pocket.fingerprint, 16);
  for (const auto& [name, tensor] : file.tensors) {
    pocket.width = static_cast<int>(std::clamp<int64_t>(tensor.columns(), pocket.width, INT_MAX));
  }
  return pocket;
}

// For any weights if there is no model.
PocketContents decode(Safetensors file, const std::string& source, const Model* model) {
  PocketContents pocket = model != nullptr ? empty_pocket(*model) : empty_pocket_like(file);
  if (file.metadata["format"] != format_name) fail("{} is not a pocket file", source);
  const bool is_old = file.metadata["version"] == "1";
  if (!is_old && file.metadata["version"] != std::to_string(pocket_format_version)) {
    fail("{} is a pocket file of version {}, and this silt reads up to version {}; update silt", source,
         printable(file.metadata["version"]), pocket_format_version);
  }
  const std::string& claimed = file.metadata["fingerprint"];
  if (model != nullptr && claimed != hexadecimal(pocket.fingerprint) &&
      claimed != hexadecimal(model->sampled_fingerprint())) {
    fail("{} was made for other weights: its fingerprint is {}, and this model's is {}", source, printable(claimed),
         hexadecimal(pocket.fingerprint));
  }
  try {
    if (!file.metadata.contains("contents")) fail("it has no list of facts");
    if (is_old) migrate_from_version_1(file);
    read_contents(file, model != nullptr ? std::ssize(model->layers()) : INT_MAX, pocket);
  } catch (const Error& error) {
    fail("the pocket file {} is damaged: {}", source, error.what());
  } catch (const Json::exception& error) {
    fail("the pocket file {} is damaged: {}", source, printable(error.what()));
  }
  return pocket;
}

// Returns where the facts are now.
Path take_over(const Path& old, const Path& path) {
  namespace fs = std::filesystem;
  try {
    const FileLock lock(pocket_lock_path(old), FileLock::Mode::wait);
    remove_unfinished_copies(fs::weakly_canonical(old));
    if (fs::exists(path) || !fs::exists(old)) return path;
    move_links(old, path);
    fs::rename(old, path);
    return path;
  } catch (const std::runtime_error&) {  // the folder is read-only
    return old;
  }
}

}  // namespace

Path pocket_folder() { return data_folder() / "pockets"; }

Path pocket_named(uint64_t fingerprint) { return pocket_folder() / (hexadecimal(fingerprint) + ".safetensors"); }

Path default_pocket_path(const Model& model) {
  Path path = pocket_named(model.fingerprint());
  const Path old = pocket_named(model.sampled_fingerprint());
  if (!std::filesystem::exists(path) && std::filesystem::exists(old)) path = take_over(old, path);
  if (std::filesystem::exists(path)) label_pocket(path, model);
  return path;
}

PocketContents read_pocket(const Path& path, const Model& model) {
  if (std::filesystem::exists(path)) return decode(read_safetensors(path), path.string(), &model);
  const auto& appendix = model.file().appendix;
  if (!appendix) return empty_pocket(model);
  return decode({appendix->pocket_metadata, appendix->pocket_tensors}, appendix->source, &model);
}

PocketContents read_any_pocket(const Path& path) { return decode(read_safetensors(path), path.string(), nullptr); }

Safetensors pocket_entries(const PocketContents& pocket) {
  Json groups = Json::array();
  std::vector<float> centroids;
  for (const auto& [name, group] : pocket.groups) {
    Json neurons = Json::array();
    for (const NeuronRows& rows : group.neurons) neurons.push_back(std::ssize(rows.gate) / pocket.width);
    groups.push_back(
        {{"facts", group.facts}, {"neurons", neurons}, {"frozen", group.is_frozen()}, {"rivals", group.rivals}});
    centroids.insert(centroids.end(), group.centroid.begin(), group.centroid.end());
  }
  Json contents{{"layers", pocket.layers}, {"groups", groups}};
  if (!pocket.waiting.empty()) contents["waiting"] = pocket.waiting;
  for (const Fact& fact : pocket.waiting) {
    if (pocket.missed.contains(fact.id)) contents["missed"].push_back(fact.id);
  }
  Safetensors file{{{"format", format_name},
                    {"version", std::to_string(pocket_format_version)},
                    {"fingerprint", hexadecimal(pocket.fingerprint)},
                    {"contents", contents.dump(-1, ' ', false, Json::error_handler_t::replace)}}};
  const auto add = [&](const HostTensor& tensor) {
    if (tensor.rows() > 0) file.tensors[tensor.name] = tensor;
  };
  for (int slot = 0; slot < pocket_layers; ++slot) {
    for (HostTensor& tensor : neuron_tensors(pocket.stored_neurons(slot), pocket.width)) {
      tensor.name += text(".{}", slot);
      add(tensor);
    }
  }
  add(make_tensor("centroid", {std::ssize(centroids) / pocket.width, pocket.width}, centroids));
  return file;
}

void write_pocket(const Path& path, const PocketContents& pocket) {
  const Safetensors entries = pocket_entries(pocket);
  std::vector<HostTensor> tensors;
  for (const auto& [name, tensor] : entries.tensors) tensors.push_back(tensor);
  const std::string bytes = serialize_safetensors(tensors, entries.metadata);
  parse_safetensors(std::as_bytes(std::span(bytes)), path.string());  // never write what is too large to read
  const Path target = std::filesystem::weakly_canonical(path);
  remove_unfinished_copies(target);  // one left by a kill could hold a fact that is now forgotten
  replace_file(target, bytes);
}

Path pocket_lock_path(const Path& path) { return std::filesystem::weakly_canonical(path) += ".lock"; }

}  // namespace silt
