#include "learn/revision.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace silt {

void Revision::offer(Verdict& verdict) {
  const Fact& fact = verdict.fact;
  const auto same = std::ranges::find(offered_, fact.id, [](const Verdict* other) { return other->fact.id; });
  if (same != offered_.end()) {
    repeats_.emplace_back(&verdict, *same);
    return;
  }
  const auto known = std::ranges::find(old_, fact.id, &Fact::id);
  for (const Fact& old : old_) {
    if (known != old_.end() || !answers_same_question(old, fact)) continue;
    if (old.pinned) return refuse(verdict, text("it would replace the pinned fact {}", old.id));
    verdict.replaced.push_back(old);
  }
  for (Verdict* earlier : std::vector(offered_)) {
    if (answers_same_question(earlier->fact, fact)) refuse(*earlier, "a later line answers the same question");
  }
  if (known != old_.end()) {
    verdict = {*known, true};
    return;
  }
  offered_.push_back(&verdict);
  if (facts().size() > max_facts_per_subject) {
    refuse(verdict, text("its subject has {} facts, which is the most", max_facts_per_subject));
  }
}

std::vector<Fact> Revision::facts() const {
  std::vector<Fact> facts = old_;
  for (const Verdict* verdict : offered_) {
    for (const Fact& replaced : verdict->replaced) std::erase(facts, replaced);
    facts.push_back(verdict->fact);
  }
  std::ranges::sort(facts, {}, &Fact::id);
  return facts;
}

bool Revision::conclude(std::span<const std::string> reasons) {
  const std::vector<Fact> trained = facts();
  const size_t offered = offered_.size();
  const Fact* lost = nullptr;
  for (size_t at = 0; at < trained.size(); ++at) {
    if (reasons[at].empty()) continue;
    const auto verdict = std::ranges::find(offered_, trained[at], &Verdict::fact);
    if (verdict == offered_.end()) {
      lost = &trained[at];
    } else {
      refuse(**verdict, reasons[at]);
    }
  }
  if (offered_.size() < offered) return false;
  if (lost != nullptr) {
    refuse(*offered_.back(), text("it would push out the fact {} on the same subject", lost->id));
    return false;
  }
  for (Verdict* verdict : std::exchange(offered_, {})) verdict->learned = true;
  settle_repeats();
  return true;
}

void Revision::refuse(Verdict& verdict, std::string reason) {
  verdict.reason = std::move(reason);
  verdict.replaced.clear();
  std::erase(offered_, &verdict);
  settle_repeats();
}

void Revision::settle_repeats() {
  for (const auto& [repeat, first] : repeats_) *repeat = {first->fact, first->learned, first->reason};
}

}  // namespace silt
