#include "pocket/migration.h"

#include <nlohmann/json.hpp>

#include "formats/json.h"
#include "pocket/pocket.h"

namespace silt {

void migrate_from_version_1(Safetensors& file) {
  using Json = nlohmann::json;
  const Json old = parse_json_object(file.metadata["contents"], "its list of facts");
  const int layer = old.at("layer");
  const PocketLayers layers = layer < 0 ? PocketLayers{layer, layer} : layers_up_to(layer);
  const int slot = layer == 0 ? router_slot : value_slot;

  Json groups = Json::array();
  for (const auto& [name, subject] : old.at("subjects").items()) {
    Json facts = subject.at("facts");
    for (Json& fact : facts) {
      const std::string question = fact.at("questions").at(0);
      const bool is_row = fact.at("text") == question + " " + fact.at("answer").get<std::string>();
      if (is_row) fact["question"] = question;
    }
    Json neurons = Json::array({0, 0});
    neurons[slot] = 2;
    groups.push_back({{"facts", facts}, {"neurons", neurons}, {"frozen", true}, {"rivals", Json::array()}});
  }
  file.metadata["contents"] = Json{{"layers", layers}, {"groups", groups}}.dump();
  for (const std::string part : {"gate", "up", "down"}) {
    if (file.tensors.contains(part)) file.tensors[part + "." + std::to_string(slot)] = file.tensors[part];
  }
}

}  // namespace silt
