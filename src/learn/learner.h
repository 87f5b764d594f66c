// Teaches and forgets. A pocket is a function of its set of facts, whatever was taught or forgotten on the way.
#pragma once

#include "generate/assistant.h"
#include "learn/common/progress.h"
#include "learn/extract/teaching_input.h"
#include "learn/revision.h"
#include "pocket/pocket_file.h"

namespace silt {

// Each call waits for the pocket file's lock, reads the file, and then either replaces it and publishes the new
// neurons to the engine, or changes nothing.
struct Learner {
  Assistant& assistant;
  Path pocket_path;
  int threads = 0;  // for the work that is done on the host; 0 is one for each core
  Progress progress = [](std::string_view, int, int) {};
  std::function<void(const Fact&)> on_found = [](const Fact&) {};  // before any of the facts is trained

  // Each of `questions` joins the lesson of the facts whose subject it names. Fails if the input holds no fact.
  std::vector<Verdict> teach(const TeachingInput& input, std::span<const std::string> questions = {}) const;

  // All or nothing: fails for an unknown id or a pinned fact. Returns the facts.
  std::vector<Fact> forget(std::span<const std::string> ids) const;
};

// These need no loaded weights, so they publish nothing.
std::vector<Fact> forget_all(const Path& pocket_path, const Model& model, const Progress& progress);
Fact pin_fact(const Path& pocket_path, const Model& model, const std::string& id, bool pinned,
              const Progress& progress);

}  // namespace silt
