// Finds the other pockets that may hold a model's facts. docs/keeping-facts.md has the rules.
//
// Beside a pocket in the data folder lies a label, which says what model it is for. Labels and the list of links hold
// nothing of any fact.
#pragma once

#include "models/model.h"

namespace silt {

// Does nothing for a pocket that is not the model's default one, or where nothing can be written.
void label_pocket(const Path& path, const Model& model);

// The default pockets of the model's other revisions and quantisations. None for a pocket that the user named.
std::vector<Path> relatives_of(const Path& path, const Model& model);

// Notes that facts are carried between these two.
void link_pockets(const Path& first, const Path& second);

// For a pocket that is about to be renamed.
void move_links(const Path& old, const Path& path);

// Every other pocket that can be reached over relatives and links.
std::vector<Path> pockets_with_copies(const Path& path, const Model& model);

// Whether the model lies in the Hugging Face cache, whose files other programs share.
bool is_in_hub_cache(const Path& model);

}  // namespace silt
