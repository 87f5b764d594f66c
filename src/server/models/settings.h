// What `silt serve` was told about the models that it loads.
#pragma once

#include <chrono>
#include <optional>

#include "base/file.h"
#include "engine/placement.h"

namespace silt {

using KeepAlive = std::chrono::duration<double>;  // negative for ever

struct ModelSettings {
  Placement placement;
  std::optional<Type> quantize;
  std::optional<std::string> chat_template;
  // The file of a model's default pocket. Without this function the server uses no pockets.
  std::function<Path(const Model& model, const std::string& name)> default_pocket;
  std::optional<int> slots;  // by default, as many as the model's memory plan decodes together
  int queue = 0;
  std::optional<size_t> cache_bytes;   // for each model
  std::optional<size_t> pocket_bytes;  // likewise
  int max_loaded = 1;
  KeepAlive keep_alive{};
};

// A number of seconds, or a duration as Go writes it, such as "1h30m". Nothing for any other text.
std::optional<KeepAlive> parse_keep_alive(std::string_view given);

}  // namespace silt
