#include "learn/carry.h"

#include <algorithm>

#include "base/error.h"
#include "learn/copies.h"
#include "learn/write/reading.h"
#include "pocket/relatives.h"

namespace silt {
namespace {

// These weights write its questions and its reply for themselves.
Fact untrained(Fact fact) {
  const Fact anew = fact_of(passage_of(fact));
  fact.subject = anew.subject;
  fact.answer = anew.answer;
  fact.questions.clear();
  return fact;
}

std::vector<Verdict> carry_listed(Change& change, const Path& path, const Model& model, const PocketContents& source,
                                  std::span<const Fact> facts) {
  std::vector<Verdict> verdicts;
  std::map<std::string, const Fact*> wanted;
  for (const Fact& fact : facts) {
    if (wanted.emplace(fact.id, &fact).second) verdicts.push_back({fact});
  }
  std::erase_if(wanted, [&](const auto& entry) { return change.facts().contains(entry.first); });
  if (const size_t all = change.facts().size() + wanted.size(); all > max_facts) {
    fail("that would make {} facts, and a pocket holds {}", all, max_facts);
  }

  const auto try_neurons = [&](const PocketContents& old) {
    if (old.width != change.pocket().width || old.layers != change.pocket().layers) return;
    const auto is_wanted = [&](const Fact& fact) {
      return wanted.contains(fact.id) && !change.facts().contains(fact.id) && too_long(change.runner(), fact).empty();
    };
    std::vector<Group> groups;
    for (const auto& [name, group] : old.groups) {
      if (std::ranges::all_of(group.facts, is_wanted)) groups.push_back(group);
    }
    change.add_trained(groups);
  };
  if (!wanted.empty()) {
    for (const auto& [id, fact] : wanted) change.keep_waiting(*fact);
    try_neurons(source);
    for (const Path& other : relatives_of(path, model)) try_neurons(read_any_pocket(other));
    for (Verdict& verdict : verdicts) {
      if (change.facts().contains(verdict.fact.id)) continue;
      verdict.reason = too_long(change.runner(), verdict.fact);
      if (verdict.reason.empty()) change.add(untrained(verdict.fact));
    }
    change.apply();
    std::erase_if(wanted, [&](const auto& entry) { return change.facts().contains(entry.first); });
    for (const auto& [id, fact] : wanted) change.mark_missed(id);
    if (!wanted.empty()) change.apply();
  }

  for (Verdict& verdict : verdicts) {
    verdict.learned = change.facts().contains(verdict.fact.id);
    if (verdict.learned) verdict.fact = change.facts().at(verdict.fact.id);
    if (change.reasons().contains(verdict.fact.id)) verdict.reason = change.reasons().at(verdict.fact.id);
  }
  return verdicts;
}

}  // namespace

std::vector<Verdict> carry_facts(Change& change, const Path& path, const Model& model, const PocketContents& source) {
  std::vector<Fact> facts = source.facts_and_waiting();
  std::ranges::copy(waiting_facts(change.pocket(), path, model), std::back_inserter(facts));
  return carry_listed(change, path, model, source, facts);
}

std::vector<Verdict> carry_untried_facts(Change& change, const Path& path, const Model& model) {
  std::vector<Fact> facts = waiting_facts(change.pocket(), path, model);
  std::erase_if(facts, [&](const Fact& fact) { return change.pocket().missed.contains(fact.id); });
  return carry_listed(change, path, model, {}, facts);
}

}  // namespace silt
