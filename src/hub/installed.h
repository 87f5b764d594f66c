// The models on this machine: those in the Hugging Face cache, and those that Ollama has downloaded. Nothing here uses
// the network or opens a model, so a listed one may be of an architecture that silt cannot run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace silt {

struct InstalledModel {
  enum class Store : uint8_t { hub, ollama, given };  // `given` is a path that the user named

  std::string name;  // as locate_model() takes it: org/name, org/name:Q4_K_M, or Ollama's name:tag
  Path path;         // as open_model_file() takes it
  Store store = Store::given;
  uint64_t bytes = 0;
  int64_t modified = 0;  // Unix time

  // Of an Ollama model's Modelfile; empty if it has none.
  std::string system;
  std::string parameters;  // a JSON object

  std::optional<Path> projector;  // the mmproj that its manifest or the user names
  std::optional<Path> draft;      // likewise, a draft model or an MTP head
};

// Whole models only, by name. What cannot be read is left out.
std::vector<InstalledModel> installed_models();

// Never takes the name for a path. As in Ollama, case does not matter, nor does ":latest". Failing a model of that very
// name, it may be a short name, an address, or a hub name without its org, which fails if it fits several.
std::optional<InstalledModel> find_installed(std::string_view name);

// For suggestions: the installed models' names, with and without their orgs, and the short names.
std::vector<std::string> known_model_names();

// Deletes it from every revision in the cache, and returns the bytes that this freed. Its facts stay. Fails for a model
// of Ollama's, whose store silt only reads.
uint64_t remove_installed(const InstalledModel& model);

// A file or a folder, with its size and time.
InstalledModel describe_files(std::string name, const Path& path, InstalledModel::Store store);

}  // namespace silt
