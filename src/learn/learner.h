// Teaches and forgets. A pocket's neurons are a function of its set of facts, whatever came and went on the way.
#pragma once

#include "document/document.h"
#include "generate/assistant.h"
#include "learn/common/progress.h"
#include "pocket/pocket_file.h"

namespace silt {

struct Verdict {
  Fact fact;
  bool learned = false;
  std::string reason;          // why it was missed
  std::vector<Fact> outdated;  // older facts that answer the same questions, and may no longer be true
};

struct LessonOutcome {
  std::vector<Verdict> verdicts;  // in the order of the passages
  std::vector<Fact> departed;     // facts that came from these sources alone, and are no longer in them
  bool replaced = false;          // whether the outdated and the departed facts were forgotten
  std::vector<Verdict> carried;   // facts that were waiting when the lesson began

  std::vector<Fact> stale() const;  // both kinds, each once, without the pinned ones
};

struct LessonOptions {
  std::vector<std::string> questions;  // each joins the lesson of the fact that it has most words of
  bool replace = false;
};

// Each call waits for the pocket file's lock and reads the file. It replaces the file as groups are finished, and
// publishes the new neurons to the engine at the end.
struct Learner {
  Assistant& assistant;
  Path pocket_path;
  int threads = 0;  // for the work that is done on the host; 0 is one for each core
  Progress progress = [](std::string_view, int, int) {};
  std::function<void(const Fact&)> on_found = [](const Fact&) {};  // before any of the facts is trained
  bool export_is_rewritten = false;  // by the caller; otherwise the facts in an export's file cannot be forgotten

  // Carries the waiting facts first. No fact is removed unless `replace` says so. Fails if the document is empty.
  LessonOutcome teach(const Document& document, const LessonOptions& options = {}) const;

  // Trains the waiting facts, and those of another model's pocket.
  std::vector<Verdict> carry(const PocketContents& source = {}) const;

  // All or nothing: fails for an unknown id or a pinned fact. Reaches every copy. Returns the facts.
  std::vector<Fact> forget(std::span<const std::string> ids) const;
};

// Fails if the pocket could not hold these passages too. It needs no model, so it can come first.
void check_room(const PocketContents& pocket, const Document& document);

// These need no loaded weights, so they publish nothing. The caller of the first sees to an export's own file.
std::vector<Fact> forget_all(const Path& pocket_path, const Model& model, const Progress& progress);
Fact pin_fact(const Path& pocket_path, const Model& model, const std::string& id, bool pinned,
              const Progress& progress);

}  // namespace silt
