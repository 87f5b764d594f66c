// A model's facts outside its own neurons: those that wait to be carried over from other weights, and the copies that
// forgetting must reach. Nothing here needs loaded weights.
#pragma once

#include "learn/common/progress.h"
#include "pocket/pocket_file.h"

namespace silt {

inline constexpr const char* waiting_reason =
    "these weights have no neurons for it yet; `silt teach MODEL` carries it over";

// The facts of the pocket's relatives, and its own untrained ones, for which it has no neurons.
std::vector<Fact> waiting_facts(const PocketContents& pocket, const Path& path, const Model& model);

// Its trained facts, and then the waiting ones.
std::vector<Fact> all_facts(const Path& path, const Model& model);

// Takes the facts out of every other pocket that they were carried to or from, and out of the chat's input history.
// What shared their neurons there is left waiting.
// The caller holds no lock on a pocket, so that two such calls cannot wait for each other.
void forget_copies(const Path& path, const Model& model, std::span<const Fact> facts, const Progress& progress);

// Gives the copies this fact's pin. The same holds for locks.
void pin_copies(const Path& path, const Model& model, const Fact& fact, const Progress& progress);

// Takes the facts out of a list of untrained ones, and out of the sentences there that depended on them.
void remove_waiting(std::vector<Fact>& waiting, std::span<const Fact> facts);

// The facts that an export's own file holds; none for another model.
std::vector<Fact> exported_facts(const Model& model);

// Fails, naming the command that rewrites it, if the model is an export whose file holds any of these.
void check_not_exported(const Model& model, std::span<const Fact> facts);

// Before a downloaded model's files are deleted: sees that its facts will be found again, and returns the pockets that
// hold them. An export's facts are copied into its pocket. Fails if a pocket lies among the model's files.
std::vector<Path> secure_facts(const Path& model_path);

}  // namespace silt
