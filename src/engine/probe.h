// Guards against a GPU or driver that computes nonsense, by comparing it with the CPU on the model's own weights.
#pragma once

#include <optional>
#include <string>

#include "engine/engine.h"

namespace silt {

// Runs a few tokens through the LM head and one layer of each kind and mix of weight types, on both devices. Returns
// the fault, if any.
std::optional<std::string> probe(Engine& engine, const ModelFile& file, Backend& trusted);

// The same against the CPU, once for each build, model and GPU. The verdict is kept in the cache folder.
std::optional<std::string> probe_once(Engine& engine, const ModelFile& file, int threads);

}  // namespace silt
