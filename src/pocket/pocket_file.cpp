#include "pocket/pocket_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/system.h"
#include "formats/appendix.h"
#include "formats/json.h"
#include "text/words.h"

namespace silt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fact, id, text, subject, answer, reply, questions, pinned)

namespace {

using Json = nlohmann::json;
using Field = std::vector<float> Subject::*;

constexpr const char* format_name = "silt-pocket";

std::string hexadecimal(uint64_t fingerprint) { return text("{:016x}", fingerprint); }

// Lower layers learn slowly, and higher ones mix subjects up. There must be a layer above, to read the values,
// and if the model has two layers of attention, then two of those.
int pocket_layer(const Model& model) {
  const auto layers = static_cast<int>(model.layers().size());
  std::vector<int> attending;
  for (int at = 0; at < layers; ++at) {
    if (std::holds_alternative<AttentionBlock>(model.layers()[at].mixer)) attending.push_back(at);
  }
  const int reader = attending.size() > 1 ? attending[attending.size() - 2] : layers - 1;
  return std::max(0, std::min((layers * 38 + 50) / 100, reader - 1));
}

HostTensor gather(const PocketContents& pocket, const char* name, Field field, int rows_each) {
  std::vector<float> values;
  for (const auto& [identity, subject] : pocket.subjects) {
    values.insert(values.end(), (subject.*field).begin(), (subject.*field).end());
  }
  return make_tensor(name, {std::ssize(pocket.subjects) * rows_each, pocket.width}, values);
}

void scatter(const Safetensors& file, const char* name, Field field, int rows_each, PocketContents& pocket) {
  const auto found = file.tensors.find(name);
  const std::vector<int64_t> shape{std::ssize(pocket.subjects) * rows_each, pocket.width};
  if (found == file.tensors.end() || found->second.shape != shape) fail("its tensor {} does not fit its facts", name);
  const std::vector<float> values = found->second.to_floats();
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("its tensor {} holds values that are not numbers", name);
  }
  auto from = values.begin();
  for (auto& [identity, subject] : pocket.subjects) {
    (subject.*field).assign(from, from + rows_each * pocket.width);
    from += rows_each * pocket.width;
  }
}

bool is_whole(const Fact& fact) {
  const auto names_subject = [&](const std::string& question) {
    return find_mention(question, fact.subject).has_value();
  };
  return !fact.answer.empty() && !fact.reply.empty() && !fact.questions.empty() &&
         std::ranges::all_of(fact.questions, names_subject);
}

void read_contents(const Safetensors& file, const Model& model, PocketContents& pocket) {
  const auto entry = file.metadata.find("contents");
  if (entry == file.metadata.end()) fail("it has no list of facts");
  const Json contents = parse_json_object(entry->second, "its list of facts");
  pocket.layer = contents.at("layer");
  if (pocket.layer < 0 || pocket.layer >= std::ssize(model.layers())) fail("the model has no layer {}", pocket.layer);
  for (const auto& [identity, stored] : contents.at("subjects").items()) {
    Subject& subject = pocket.subjects[identity];
    stored.at("facts").get_to(subject.facts);
    stored.at("rivals").get_to(subject.rivals);
    const auto belongs = [&](const Fact& fact) { return is_whole(fact) && subject_identity(fact.subject) == identity; };
    if (subject.facts.empty() || !std::ranges::all_of(subject.facts, belongs)) {
      fail("the facts on '{}' are incomplete", printable(identity));
    }
  }
  scatter(file, "key", &Subject::key, 1, pocket);
  scatter(file, "gate", &Subject::gate, neurons_per_subject, pocket);
  scatter(file, "up", &Subject::up, neurons_per_subject, pocket);
  scatter(file, "down", &Subject::down, neurons_per_subject, pocket);
}

void decode(Safetensors file, const std::string& source, const Model& model, PocketContents& pocket) {
  if (file.metadata["format"] != format_name) fail("{} is not a pocket file", source);
  if (file.metadata["version"] != std::to_string(pocket_format_version)) {
    fail("{} is a pocket file of version {}, and this silt reads version {}; update silt", source,
         printable(file.metadata["version"]), pocket_format_version);
  }
  if (file.metadata["fingerprint"] != hexadecimal(pocket.fingerprint)) {
    fail("{} was made for other weights: its fingerprint is {}, and this model's is {}", source,
         printable(file.metadata["fingerprint"]), hexadecimal(pocket.fingerprint));
  }
  try {
    read_contents(file, model, pocket);
  } catch (const Error& error) {
    fail("the pocket file {} is damaged: {}", source, error.what());
  } catch (const Json::exception& error) {
    fail("the pocket file {} is damaged: {}", source, printable(error.what()));
  }
}

}  // namespace

std::vector<Fact> PocketContents::facts() const {
  std::vector<Fact> all;
  for (const auto& [identity, subject] : subjects) all.insert(all.end(), subject.facts.begin(), subject.facts.end());
  return all;
}

std::array<HostTensor, 3> neuron_tensors(const PocketContents& pocket) {
  return {gather(pocket, "gate", &Subject::gate, neurons_per_subject),
          gather(pocket, "up", &Subject::up, neurons_per_subject),
          gather(pocket, "down", &Subject::down, neurons_per_subject)};
}

Path default_pocket_path(const Model& model) {
  return data_folder() / "pockets" / (hexadecimal(model.totals().fingerprint) + ".safetensors");
}

PocketContents read_pocket(const Path& path, const Model& model) {
  PocketContents pocket{model.totals().fingerprint, pocket_layer(model), model.width()};
  if (std::filesystem::exists(path)) {
    decode(read_safetensors(path), path.string(), model, pocket);
  } else if (const auto& appendix = model.file().appendix) {
    decode({appendix->pocket_metadata, appendix->pocket_tensors}, appendix->source, model, pocket);
  }
  return pocket;
}

Safetensors pocket_entries(const PocketContents& pocket) {
  Json subjects = Json::object();
  for (const auto& [identity, subject] : pocket.subjects) {
    subjects[identity] = {{"facts", subject.facts}, {"rivals", subject.rivals}};
  }
  const auto [gate, up, down] = neuron_tensors(pocket);
  const StringMap metadata{{"format", format_name},
                           {"version", std::to_string(pocket_format_version)},
                           {"fingerprint", hexadecimal(pocket.fingerprint)},
                           {"contents", Json{{"layer", pocket.layer}, {"subjects", subjects}}.dump()}};
  return {metadata, {{"gate", gate}, {"up", up}, {"down", down}, {"key", gather(pocket, "key", &Subject::key, 1)}}};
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

void publish_pocket(Engine& engine, const PocketContents& pocket) {
  if (pocket.subjects.empty()) return engine.publish(pocket.layer, nullptr);
  const auto [gate, up, down] = neuron_tensors(pocket);
  engine.publish(pocket.layer, engine.backend().load_neurons(gate, up, down));
}

}  // namespace silt
