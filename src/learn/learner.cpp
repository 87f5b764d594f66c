#include "learn/learner.h"

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "learn/carry.h"
#include "learn/change.h"
#include "learn/common/grouping.h"
#include "learn/common/wordings.h"
#include "learn/copies.h"
#include "learn/write/reading.h"
#include "text/words.h"

namespace silt {
namespace {

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return text("{}-{:02}-{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
}

void check_unpinned(const Fact& fact) {
  if (fact.pinned) fail("the fact {} is pinned; unpin it first", fact.id);
}

[[noreturn]] void fail_unknown(const std::string& id) { fail("there is no fact with the id '{}'", printable(id)); }

void attach_questions(std::span<Fact> facts, std::span<const std::string> questions) {
  for (const std::string& question : questions) {
    Fact& best = *std::ranges::max_element(facts, {}, [&](const Fact& fact) { return specificity(question, fact); });
    const bool can_open = best.subject.empty() || find_phrase(question, best.subject);
    if (can_open && !find_words(question).empty() && (facts.size() == 1 || specificity(question, best) > 0))
      best.asked.push_back(question);
  }
}

// Takes the passages of one lesson into a change.
class Intake {
 public:
  Intake(Change& change, std::span<const std::string> sources) : change_(change) {
    for (auto& [id, fact] : change.facts()) {
      known_[change.is_frozen(id) ? fact.text : fact_id(fact)] = id;
      if (change.is_frozen(id)) frozen_.push_back(id);
      ++rows_on_[fold_case(fact.subject)];
      const auto is_read_again = [&](const Origin& origin) { return std::ranges::count(sources, origin.source) > 0; };
      if (std::ranges::none_of(fact.origins, is_read_again)) continue;
      former_[id] = fact.origins;
      std::erase_if(fact.origins, is_read_again);
    }
  }

  // Returns why it cannot be taught, if so. A fact that is known keeps its id.
  std::string offer(Fact& fact) {
    auto found = known_.find(fact.id);
    if (found == known_.end()) found = known_.find(fact.text);
    if (found != known_.end()) {
      meet_again(fact, found->second);
      return "";
    }
    std::string problem = too_long(change_.runner(), fact);
    if (problem.empty() && !fact.subject.empty() && ++rows_on_[fold_case(fact.subject)] > max_rows_on_subject) {
      problem = text("a subject holds {} rows; teach the others without one", max_rows_on_subject);
    }
    if (!problem.empty()) return problem;
    for (const std::string& id : frozen_) {  // its key would fire in the new fact's questions too
      if (change_.is_frozen(id) && find_phrase(fact.text, change_.facts().at(id).subject)) change_.thaw(id);
    }
    fact.date = today();
    known_[fact.id] = fact.id;
    change_.add(fact);
    return "";
  }

  // They keep their old origins, so that they are offered again until they are forgotten.
  std::vector<Fact> departed() {
    std::vector<Fact> facts;
    for (const auto& [id, origins] : former_) {
      Fact& fact = change_.facts().at(id);
      if (!fact.origins.empty()) continue;
      fact.origins = origins;
      facts.push_back(fact);
    }
    return facts;
  }

 private:
  void meet_again(Fact& fact, const std::string& id) {
    if (!fact.asked.empty()) change_.thaw(id);
    Fact& old = change_.facts().at(id);
    const Origin& origin = fact.origins.front();
    if (std::ranges::count(old.origins, origin.source, &Origin::source) == 0) old.origins.push_back(origin);
    std::ranges::sort(old.origins, {}, &Origin::source);
    for (const std::string& question : fact.asked) {
      if (std::ranges::count(old.asked, question) > 0) continue;
      old.asked.push_back(question);
      old.questions.clear();
    }
    fact.id = id;
  }

  Change& change_;
  std::map<std::string, std::string> known_;  // from what a fact holds to its id
  std::vector<std::string> frozen_;
  std::map<std::string, size_t> rows_on_;  // by subject
  std::map<std::string, std::vector<Origin>> former_;
};

// Facts that one lesson has side by side do not outdate each other.
void find_outdated(Change& change, const std::set<std::string>& older, std::span<Verdict> verdicts) {
  std::set<std::string> present;
  for (const Verdict& verdict : verdicts) present.insert(verdict.fact.id);
  std::vector<const Fact*> all;
  for (const auto& [id, fact] : change.facts()) all.push_back(&fact);
  std::map<std::string, std::vector<std::string>> suspects = change.claimants();
  for (const std::vector<const Fact*>& group : plan_groups(all)) {
    for (const Fact* fact : group) {
      for (const Fact* other : group) {
        if (are_alternatives(*fact, *other)) suspects[fact->id].push_back(other->id);
      }
    }
  }
  for (Verdict& verdict : verdicts) {
    if (!verdict.learned || older.contains(verdict.fact.id)) continue;
    const std::vector<std::string>& ids = suspects[verdict.fact.id];
    for (const std::string& id : std::set(ids.begin(), ids.end())) {
      if (present.contains(id) || !change.facts().contains(id)) continue;
      const Fact& old = change.facts().at(id);
      if (are_alternatives(verdict.fact, old) ||
          shares_rare_word(verdict.fact.text + " " + verdict.fact.before, old.text + " " + old.before)) {
        verdict.outdated.push_back(old);
      }
    }
  }
}

// An antecedent is one sentence, or the first and the last of a chain.
bool is_antecedent_among(std::string_view before, const std::set<std::string, std::less<>>& texts) {
  for (size_t space = before.find(' '); space != std::string_view::npos; space = before.find(' ', space + 1)) {
    if (texts.contains(before.substr(0, space)) || texts.contains(before.substr(space + 1))) return true;
  }
  return texts.contains(before);
}

// A sentence that depended on a forgotten one holds its text, and was trained with it.
void remove_facts(Change& change, std::span<const Fact> facts) {
  change.forget_waiting(facts);
  std::set<std::string, std::less<>> texts;
  for (const Fact& fact : facts) {
    change.remove(fact.id);
    texts.insert(fact.text);
  }
  std::vector<Fact> dependents;
  for (const auto& [id, fact] : change.facts()) {
    if (!fact.before.empty() && is_antecedent_among(fact.before, texts)) dependents.push_back(fact);
  }
  for (Fact& fact : dependents) {
    change.remove(fact.id);
    fact.before.clear();
    fact.questions.clear();
    fact.id = fact_id(fact);
    change.facts().emplace(fact.id, fact);
  }
  change.apply();
}

}  // namespace

std::vector<Fact> LessonOutcome::stale() const {
  std::vector<Fact> facts = departed;
  for (const Verdict& verdict : verdicts) facts.insert(facts.end(), verdict.outdated.begin(), verdict.outdated.end());
  std::set<std::string> seen;
  std::erase_if(facts, [&](const Fact& fact) { return fact.pinned || !seen.insert(fact.id).second; });
  return facts;
}

void check_room(const PocketContents& pocket, const Document& document) {
  if (document.passages.empty() && document.skipped.empty()) fail("the text is empty");
  if (document.passages.empty()) fail("there is nothing to learn: {}", document.skipped.front().reason);
  std::multiset<std::string> held;
  for (const Fact& fact : pocket.facts()) held.insert(fact.text);
  std::set<std::string> more;
  for (const Passage& passage : document.passages) {
    const std::string whole = fact_text(passage);
    if (!held.contains(whole)) more.insert(passage.heading + "\n" + whole);
  }
  const size_t facts = held.size() + more.size();
  if (facts > max_facts) fail("that would make {} facts, and a pocket holds {}", facts, max_facts);
}

LessonOutcome Learner::teach(const Document& document, const LessonOptions& options) const {
  Change change(assistant, pocket_path, threads, progress);
  check_room(change.pocket(), document);
  const Model& model = assistant.engine().model();
  std::vector<Verdict> carried = carry_untried_facts(change, pocket_path, model);
  std::set<std::string> older;
  for (const auto& [id, fact] : change.facts()) older.insert(id);
  std::vector<Fact> facts = read_passages(change.runner(), document.passages);
  attach_questions(facts, options.questions);

  LessonOutcome outcome{.replaced = options.replace, .carried = std::move(carried)};
  Intake intake(change, document.sources);
  std::set<std::string> listed;
  for (Fact& fact : facts) {
    std::string problem = intake.offer(fact);
    if (listed.insert(fact.id).second)
      outcome.verdicts.push_back({.fact = std::move(fact), .reason = std::move(problem)});
  }
  outcome.departed = intake.departed();
  for (const Verdict& verdict : outcome.verdicts) on_found(verdict.fact);
  change.apply();

  for (Verdict& verdict : outcome.verdicts) {
    verdict.learned = change.facts().contains(verdict.fact.id);
    if (verdict.learned) verdict.fact = change.facts().at(verdict.fact.id);
    if (change.reasons().contains(verdict.fact.id)) verdict.reason = change.reasons().at(verdict.fact.id);
  }
  find_outdated(change, older, outcome.verdicts);
  if (const std::vector<Fact> stale = outcome.stale(); options.replace && !stale.empty()) {
    check_not_exported(model, stale);
    remove_facts(change, stale);
    change.unlock();
    forget_copies(pocket_path, model, stale, progress);
  }
  return outcome;
}

std::vector<Verdict> Learner::carry(const PocketContents& source) const {
  Change change(assistant, pocket_path, threads, progress);
  return carry_facts(change, pocket_path, assistant.engine().model(), source);
}

// The copies go first, so that after a failure the same call can be made again.
std::vector<Fact> Learner::forget(std::span<const std::string> ids) const {
  const Model& model = assistant.engine().model();
  std::map<std::string, Fact> known;
  for (const Fact& fact : exported_facts(model)) {
    known[fact.id] = fact;
    known[fact.id].pinned &= !std::filesystem::exists(pocket_path);
  }
  for (const Fact& fact : all_facts(pocket_path, model)) known[fact.id] = fact;
  std::vector<Fact> forgotten;
  std::set<std::string> seen;
  for (const std::string& id : ids) {
    if (!known.contains(id)) fail_unknown(id);
    check_unpinned(known.at(id));
    if (seen.insert(id).second) forgotten.push_back(known.at(id));
  }
  if (!export_is_rewritten) check_not_exported(model, forgotten);
  forget_copies(pocket_path, model, forgotten, progress);
  Change change(assistant, pocket_path, threads, progress);
  for (const std::string& id : ids) {
    if (change.facts().contains(id)) check_unpinned(change.facts().at(id));
  }
  remove_facts(change, forgotten);
  prune_cached_rows(change.pocket());  // the copies may have had some
  return forgotten;
}

std::vector<Fact> forget_all(const Path& pocket_path, const Model& model, const Progress& progress) {
  std::vector<Fact> facts = all_facts(pocket_path, model);
  std::ranges::for_each(facts, check_unpinned);
  forget_copies(pocket_path, model, facts, progress);
  prune_cached_rows({});
  const bool has_file = std::filesystem::exists(pocket_path) || !exported_facts(model).empty();
  if (!has_file && !std::filesystem::exists(pocket_lock_path(pocket_path))) return facts;

  const std::unique_ptr<FileLock> lock = lock_pocket(pocket_path, progress);
  PocketContents pocket = read_pocket(pocket_path, model);
  std::set<std::string> listed;
  for (const Fact& fact : facts) listed.insert(fact.id);
  for (const Fact& fact : pocket.facts_and_waiting()) {  // with those of a lesson that held the lock
    check_unpinned(fact);
    if (!listed.contains(fact.id)) facts.push_back(fact);
  }
  pocket.groups.clear();
  pocket.waiting.clear();
  prune_cached_rows(pocket);
  remove_unfinished_copies(std::filesystem::weakly_canonical(pocket_path));
  if (has_file || std::filesystem::exists(pocket_path)) write_pocket(pocket_path, pocket);
  return facts;
}

Fact pin_fact(const Path& pocket_path, const Model& model, const std::string& id, bool pinned,
              const Progress& progress) {
  std::vector<Fact> facts = all_facts(pocket_path, model);
  const auto found = std::ranges::find(facts, id, &Fact::id);
  if (found == facts.end()) fail_unknown(id);
  found->pinned = pinned;
  pin_copies(pocket_path, model, *found, progress);

  const std::unique_ptr<FileLock> lock = lock_pocket(pocket_path, progress);
  PocketContents pocket = read_pocket(pocket_path, model);
  const auto pin = [&](Fact& fact) {
    if (fact.id == id) fact.pinned = pinned;
  };
  for (auto& [name, group] : pocket.groups) std::ranges::for_each(group.facts, pin);
  std::ranges::for_each(pocket.waiting, pin);
  write_pocket(pocket_path, pocket);
  return *found;
}

}  // namespace silt
