// The file that holds a model's facts and their neurons. docs/pocket-file.md describes the format.
#pragma once

#include "formats/safetensors.h"
#include "pocket/pocket.h"

namespace silt {

inline constexpr int pocket_format_version = 2;

Path pocket_folder();
Path pocket_named(uint64_t fingerprint);

// In that folder, named by the model's fingerprint. A pocket that is named by its sampled one becomes this model's
// alone, by being renamed.
Path default_pocket_path(const Model& model);

// A missing file stands for the facts that an export came with, or for none. A damaged file, a later version and one
// for other weights are refused by name.
PocketContents read_pocket(const Path& path, const Model& model);

// A file that exists, whatever weights it is for.
PocketContents read_any_pocket(const Path& path);

// What the file holds.
Safetensors pocket_entries(const PocketContents& pocket);

// Atomic. The caller holds the lock from before it read the old contents.
void write_pocket(const Path& path, const PocketContents& pocket);
Path pocket_lock_path(const Path& path);

}  // namespace silt
