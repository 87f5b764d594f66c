// The file that holds a model's facts and their neurons. docs/learning.md describes the format.
#pragma once

#include <array>
#include <map>

#include "engine/engine.h"
#include "formats/safetensors.h"
#include "pocket/fact.h"

namespace silt {

inline constexpr int pocket_format_version = 1;
inline constexpr size_t max_subjects = 20'000;

struct PocketContents {
  uint64_t fingerprint = 0;  // of the base weights
  int layer = 0;
  int width = 0;
  std::map<std::string, Subject> subjects;  // by subject_identity(), which is also the order of the neurons

  std::vector<Fact> facts() const;
  bool operator==(const PocketContents&) const = default;
};

// "gate", "up" and "down", in F32, each [neurons, width]. A row of "down" is what one neuron adds.
std::array<HostTensor, 3> neuron_tensors(const PocketContents& pocket);

// Under the data folder, named by the model's fingerprint.
Path default_pocket_path(const Model& model);

// A missing file stands for the facts that an export came with, or for none. A damaged file, a later version and one
// for other weights are refused by name.
PocketContents read_pocket(const Path& path, const Model& model);

// What the file holds.
Safetensors pocket_entries(const PocketContents& pocket);

// Atomic. The caller holds the lock from before it read the old contents.
void write_pocket(const Path& path, const PocketContents& pocket);
Path pocket_lock_path(const Path& path);

// Makes these the neurons that new replies use.
void publish_pocket(Engine& engine, const PocketContents& pocket);

}  // namespace silt
