#include "learn/copies.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/system.h"
#include "learn/change.h"
#include "learn/input_history.h"
#include "pocket/names.h"
#include "pocket/relatives.h"

namespace silt {
namespace {

// Two pockets may give one fact different ids, as those of version 1 do.
class FactSet {
 public:
  explicit FactSet(std::span<const Fact> facts) {
    for (const Fact& fact : facts) insert(fact);
  }

  void insert(const Fact& fact) {
    ids_.insert(fact.id);
    contents_.insert({fact.text, fact.heading, fact.before});
    texts_.insert(fact.text);
  }

  bool has(const Fact& fact) const {
    return ids_.contains(fact.id) || contents_.contains({fact.text, fact.heading, fact.before});
  }
  bool precedes(const Fact& fact) const { return !fact.before.empty() && texts_.contains(fact.before); }

 private:
  std::set<std::string> ids_;
  std::set<std::array<std::string, 3>> contents_;
  std::set<std::string> texts_;
};

void edit_copies(const Path& path, const Model& model, const Progress& progress,
                 const std::function<void(PocketContents&)>& edit) {
  for (const Path& other : pockets_with_copies(path, model)) {
    const std::unique_ptr<FileLock> lock = lock_pocket(other, progress);
    const PocketContents old = read_any_pocket(other);
    PocketContents pocket = old;
    edit(pocket);
    remove_unfinished_copies(std::filesystem::weakly_canonical(other));
    if (pocket != old) write_pocket(other, pocket);
  }
}

bool is_pocket_file(const Path& path) {
  try {
    return read_safetensors(path).metadata["format"] == "silt-pocket";
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::vector<Fact> waiting_facts(const PocketContents& pocket, const Path& path, const Model& model) {
  std::vector<Fact> facts = pocket.waiting;
  const std::vector<Path> relatives = relatives_of(path, model);
  if (relatives.empty()) return facts;
  FactSet known(pocket.facts_and_waiting());
  for (const Path& other : relatives) {
    for (const Fact& fact : read_any_pocket(other).facts_and_waiting()) {
      if (known.has(fact)) continue;
      known.insert(fact);
      facts.push_back(fact);
    }
  }
  return facts;
}

std::vector<Fact> all_facts(const Path& path, const Model& model) {
  PocketContents pocket = read_pocket(path, model);
  pocket.waiting = waiting_facts(pocket, path, model);
  return pocket.facts_and_waiting();
}

void remove_waiting(std::vector<Fact>& waiting, std::span<const Fact> facts) {
  const FactSet gone(facts);
  std::erase_if(waiting, [&](const Fact& fact) { return gone.has(fact); });
  for (Fact& fact : waiting) {
    if (!gone.precedes(fact)) continue;
    fact.before.clear();
    fact.questions = fact.asked;
    fact.id = fact_id(fact);
  }
}

void forget_copies(const Path& path, const Model& model, std::span<const Fact> facts, const Progress& progress) {
  forget_in_input_history(facts);
  const FactSet gone(facts);
  const auto is_touched = [&](const Fact& fact) { return gone.has(fact) || gone.precedes(fact); };
  edit_copies(path, model, progress, [&](PocketContents& pocket) {
    std::erase_if(pocket.groups, [&](const auto& entry) {
      const std::vector<Fact>& members = entry.second.facts;
      if (std::ranges::none_of(members, is_touched)) return false;
      pocket.waiting.insert(pocket.waiting.end(), members.begin(), members.end());
      return true;
    });
    remove_waiting(pocket.waiting, facts);
  });
}

void pin_copies(const Path& path, const Model& model, const Fact& fact, const Progress& progress) {
  const FactSet same({&fact, 1});
  const auto pin = [&](Fact& copy) {
    if (same.has(copy)) copy.pinned = fact.pinned;
  };
  edit_copies(path, model, progress, [&](PocketContents& pocket) {
    for (auto& [name, group] : pocket.groups) std::ranges::for_each(group.facts, pin);
    std::ranges::for_each(pocket.waiting, pin);
  });
}

std::vector<Fact> exported_facts(const Model& model) {
  return model.file().appendix ? read_pocket({}, model).facts() : std::vector<Fact>();
}

void check_not_exported(const Model& model, std::span<const Fact> facts) {
  const FactSet held(exported_facts(model));
  std::string ids;
  for (const Fact& fact : facts) {
    if (held.has(fact)) ids += " " + printable(fact.id);
  }
  if (ids.empty()) return;
  fail("nothing was forgotten, since the export's own file holds that; to rewrite it, run: silt forget {}{}",
       model.file().path.string(), ids);
}

std::vector<Path> secure_facts(const Path& model_path) {
  for (const Path& path : files_added_to_cache(model_path)) {
    if (is_pocket_file(path))
      fail("the pocket {} lies among the model's files; move it elsewhere first", path.string());
  }
  std::optional<ModelFile> file;
  std::optional<Model> model;
  try {
    model.emplace(file.emplace(open_model_file(model_path)), nullptr);
  } catch (const Error&) {  // it cannot have been taught, or is damaged; either way no pocket is touched
    return {};
  }
  std::vector<Path> pockets;
  if (may_have_facts(*model)) {
    const Path path = default_pocket_path(*model);
    if (file->appendix) {
      const std::unique_ptr<FileLock> lock = lock_pocket(path, [](std::string_view, int, int) {});
      if (!std::filesystem::exists(path)) write_pocket(path, read_pocket(path, *model));
      label_pocket(path, *model);
    }
    pockets = relatives_of(path, *model);  // which labels those of version 1 while their revisions are still there
    pockets.insert(pockets.begin(), path);
  }
  if (!pocket_names().empty()) {
    for (const std::string& name : pocket_names(model->fingerprint()))
      pockets.push_back(named_pocket_path(*model, name));
  }
  std::erase_if(pockets, [](const Path& path) {
    return !std::filesystem::exists(path) || read_any_pocket(path).facts_and_waiting().empty();
  });
  return pockets;
}

}  // namespace silt
