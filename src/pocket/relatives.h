// Finds the other pockets that may hold a model's facts. docs/keeping-facts.md has the rules.
//
// Beside a pocket in the data folder lies a label, which says what model it is for. Labels and the list of links hold
// nothing of any fact.
#pragma once

#include "models/model.h"

namespace silt {

// Whether the environment names one. A pocket that is given by its path needs none.
bool has_data_folder();

// Does nothing for a pocket that is neither the model's default one nor a named one, or where nothing can be written.
void label_pocket(const Path& path, const Model& model);

// A cheap likeness of the weights, and whether a pocket's label, if it has one, agrees with it.
std::string weights_mark(const Model& model);
bool may_be_for(const Path& pocket, const std::string& mark);

// The pockets of the same name, or the default ones, of the model's other revisions and quantisations. None for a
// pocket that lies elsewhere.
std::vector<Path> relatives_of(const Path& path, const Model& model);

// False only if the model's default pocket and its relatives are all missing. It needs no fingerprint.
bool may_have_facts(const Model& model);

// Notes that facts are carried between these two.
void link_pockets(const Path& first, const Path& second);

// For a pocket that is about to be renamed.
void move_links(const Path& old, const Path& path);

// Every other pocket that can be reached over relatives and links. No link leads into or out of a named pocket,
// since whoever may change one pocket may not change another.
std::vector<Path> pockets_with_copies(const Path& path, const Model& model);

// Those in the folder of the model's repository that are neither blobs nor links. None outside the cache.
std::vector<Path> files_added_to_cache(const Path& model);

// Whether the model lies in the Hugging Face cache, whose files other programs share.
bool is_in_hub_cache(const Path& model);

}  // namespace silt
