#include "learn/change.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "base/error.h"
#include "learn/common/grouping.h"
#include "learn/copies.h"
#include "learn/evaluate/judge.h"
#include "learn/train/plateau.h"
#include "learn/train/value.h"
#include "learn/write/reading.h"
#include "pocket/relatives.h"

namespace silt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto min_between_saves = std::chrono::seconds(20);
constexpr int training_per_saving = 20;  // in time, at least; a save fits routers again, more of them as a pocket grows
constexpr float max_stray_turns = 0.02F;  // of the background, that one router may open on
constexpr float max_stray_words = 1e-3F;
constexpr float min_claim = 0.5F;

std::vector<Fact> copies_of(const std::vector<const Fact*>& facts) {
  std::vector<Fact> copies;
  copies.reserve(facts.size());
  for (const Fact* fact : facts) copies.push_back(*fact);
  return copies;
}

std::string name_of(const std::vector<const Fact*>& facts) {
  std::vector<Fact> keys;
  keys.reserve(facts.size());
  for (const Fact* fact : facts) keys.push_back({.id = fact->id, .asked = fact->asked});
  return group_name(keys);
}

bool opens_on_opening(const Group& group, const Background& background) {
  for (int slot = 0; slot < pocket_layers; ++slot) {
    const Matrix& rows = background.layers[slot].openings;
    const Matrix gates{rows.columns, group.neurons[slot].gate};
    for (int neuron = 0; neuron < gates.rows(); ++neuron) {
      if (std::ranges::max(dot_each(rows, gates.row(neuron))) > 0) return true;
    }
  }
  return false;
}

}  // namespace

std::unique_ptr<FileLock> lock_pocket(const Path& path, const Progress& progress) {
  while (true) {
    auto lock = std::make_unique<FileLock>(pocket_lock_path(path), FileLock::Mode::try_once);
    if (lock->held()) return lock;
    progress("waiting for another writer of the pocket file", 0, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

Change::Change(Assistant& assistant, Path path, int threads, Progress progress)
    : assistant_(assistant),
      path_(std::move(path)),
      threads_(threads),
      progress_(std::move(progress)),
      lock_(lock_pocket(path_, progress_)),
      pocket_(read_pocket(path_, assistant.engine().model())) {
  label_pocket(path_, assistant.engine().model());
  for (const auto& [name, group] : pocket_.groups) {
    for (const Fact& fact : group.facts) {
      facts_[fact.id] = fact;
      if (group.is_frozen()) frozen_[fact.id] = name;
    }
  }
}

ModelRunner& Change::runner() {
  if (!runner_) runner_.emplace(assistant_, pocket_.layers, threads_, progress_);
  return *runner_;
}

const Background& Change::background() {
  if (!background_) background_ = prepare_background(runner());
  return *background_;
}

RouterTrainer& Change::routers() {
  if (!routers_) routers_.emplace(runner(), background());
  return *routers_;
}

void Change::add(Fact fact) {
  unsaved_.insert(fact.id);
  taught_now_.insert(fact.id);
  facts_[fact.id] = std::move(fact);
}

void Change::remove(const std::string& id) {
  thaw(id);
  facts_.erase(id);
}

void Change::add_trained(std::span<const Group> groups) {
  constexpr size_t part_size = 16;
  for (size_t done = 0; done < groups.size(); done += part_size) {
    runner().report("trying the old neurons", static_cast<int>(done), static_cast<int>(groups.size()));
    const std::span<const Group> part = groups.subspan(done, std::min(part_size, groups.size() - done));
    const std::vector<std::vector<std::string>> reasons = examine(part);
    for (size_t at = 0; at < part.size(); ++at) {
      if (!std::ranges::all_of(reasons[at], &std::string::empty)) continue;
      const std::string name = group_name(part[at].facts);
      for (const Fact& fact : part[at].facts) {
        add(fact);
        if (part[at].is_frozen()) frozen_[fact.id] = name;
      }
      (part[at].is_frozen() ? pocket_.groups : finished_)[name] = part[at];
      is_edited_ = true;
    }
  }
}

void Change::keep_waiting(const Fact& fact) {
  carried_.insert(fact.id);
  if (std::ranges::count(pocket_.waiting, fact.id, &Fact::id) > 0) return;
  pocket_.waiting.push_back(fact);
  is_edited_ = true;
}

void Change::forget_waiting(std::span<const Fact> facts) {
  is_edited_ |= !pocket_.waiting.empty();
  remove_waiting(pocket_.waiting, facts);
}

void Change::thaw(const std::string& id) {
  if (!is_frozen(id)) return;
  for (const Fact& old : pocket_.groups.at(frozen_.at(id)).facts) {
    frozen_.erase(old.id);
    Fact& fact = facts_.at(old.id);
    const Fact anew = fact_of(passage_of(old));
    std::tie(fact.subject, fact.answer) = std::tie(anew.subject, anew.answer);
    fact.questions.clear();
  }
}

Change::Plan Change::plan() const {
  std::vector<const Fact*> loose;
  for (const auto& [id, fact] : facts_) {
    if (!is_frozen(id)) loose.push_back(&fact);
  }
  return plan_groups(std::move(loose));
}

bool Change::is_trained(const std::vector<const Fact*>& facts) const {
  const std::string name = name_of(facts);
  const auto old = pocket_.groups.find(name);
  return finished_.contains(name) || (old != pocket_.groups.end() && !old->second.is_frozen());
}

// As many untrained groups as fit the device. Those with older facts come first, since nothing is saved without them.
std::vector<Group> Change::next_wave(const Plan& planned) {
  Plan left;
  std::ranges::copy_if(planned, std::back_inserter(left), [&](const auto& facts) { return !is_trained(facts); });
  std::ranges::stable_sort(left, {}, [&](const std::vector<const Fact*>& facts) {
    const bool is_new = std::ranges::all_of(facts, [&](const Fact* fact) { return unsaved_.contains(fact->id); });
    return std::pair(is_new, facts.front()->origins.empty() ? 0 : facts.front()->origins.front().line);
  });
  Engine& engine = assistant_.engine();
  const size_t most = std::max(1, engine.backend().batch_sizes().prefill / 32);
  const size_t room = engine.backend().free_bytes() / 3;
  std::vector<Group> wave;
  size_t bytes = 0;
  for (const std::vector<const Fact*>& facts : left) {
    Group group{copies_of(facts)};
    bytes += lesson_bytes(engine, group.facts);
    if (!wave.empty() && (bytes > room || wave.size() == most)) break;
    wave.push_back(std::move(group));
  }
  return wave;
}

void Change::train(std::span<Group> wave, const std::function<void(float)>& report) {
  const Background& prepared = background();
  report(0);
  std::vector<Fact*> unwritten;
  for (Group& group : wave) {
    for (Fact& fact : group.facts) {
      if (fact.questions.empty()) unwritten.push_back(&fact);
    }
  }
  write_replies(runner(), unwritten);
  if (!writer_) writer_.emplace(runner());
  writer_->write(unwritten);
  for (const Fact* fact : unwritten) facts_[fact->id] = *fact;
  report(0.25F);

  routers().fit_alone(wave);
  report(0.5F);
  const std::vector<Selector> selectors = fit_selectors(runner(), prepared, wave);
  const std::vector<TrainedValue> values =
      train_values(runner(), prepared, wave, selectors, [&](float share) { report(0.5F + share / 2); });
  for (size_t at = 0; at < wave.size(); ++at) {
    if (trigger_of(wave[at]) == Trigger::turn_end) {
      set_marker(wave[at], selectors[at].marker);
      wave[at].neurons[value_slot] = selector_neurons(prepared, selectors[at]);
    }
    set_value(wave[at].neurons[value_slot], values[at].vector);
    for (const NeuronRows& rows : wave[at].neurons) {
      if (!std::isfinite(dot(rows.gate, rows.gate) + dot(rows.down, rows.down))) {
        fail("training on \"{}\" gave weights that are not numbers", printable(wave[at].facts.front().text));
      }
    }
  }
}

// By group and fact: why it cannot be kept, or nothing.
std::vector<std::vector<std::string>> Change::examine(std::span<const Group> wave) {
  std::vector<std::vector<std::string>> reasons = judge(runner(), wave);
  background();
  runner().in_parallel(static_cast<int>(wave.size()), [&](int at) {
    const Trigger trigger = trigger_of(wave[at]);
    const BackgroundRows& rows = background_->rows(trigger);
    const float words = share_claimed(wave[at], rows.words);
    const float turns = trigger == Trigger::subject ? 0 : share_claimed(wave[at], rows.turn_ends);
    if (opens_on_opening(wave[at], *background_))
      std::ranges::fill(reasons[at], "the chat template's own words would bring it up");
    if (words <= max_stray_words && turns <= max_stray_turns) return;
    const float stray = std::max(words, turns);
    std::ranges::fill(reasons[at], text("it is too general: {:.1f}% of unrelated text would bring it up", 100 * stray));
  });
  return reasons;
}

// An older fact is never missed. If new ones would cost it its place, they are.
void Change::conclude(Group group, std::span<const std::string> reasons) {
  const auto is_new = [&](const Fact& fact) { return unsaved_.contains(fact.id); };
  std::map<std::string, std::string> missed;
  for (size_t at = 0; at < reasons.size(); ++at) {
    if (is_new(group.facts[at]) && !reasons[at].empty()) missed[group.facts[at].id] = reasons[at];
  }
  for (size_t at = 0; at < reasons.size() && missed.empty(); ++at) {
    if (reasons[at].empty()) continue;
    for (const Fact& fact : group.facts) {
      if (is_new(fact)) missed[fact.id] = text("it would push out the fact {}", group.facts[at].id);
    }
  }
  for (const auto& [id, reason] : missed) facts_.erase(id);
  if (missed.empty()) {
    note_claimants(group);
    finished_[group_name(group.facts)] = std::move(group);
  }
  reasons_.merge(missed);
}

void Change::note_claimants(const Group& group) {
  if (trigger_of(group) != Trigger::turn_end) return;
  const HostTensor questions = routers().plain_rows(group);
  const std::vector<float> mean = mean_row(questions);
  for (const auto& [name, old] : pocket_.groups) {
    if (old.is_frozen() || trigger_of(old) != Trigger::turn_end) continue;
    if (dot(std::span(old.neurons[router_slot].gate).first(mean.size()), mean) < 0) continue;
    if (share_claimed(old, questions) < min_claim) continue;
    for (const Fact& fact : group.facts) {
      for (const Fact& other : old.facts) {
        if (unsaved_.contains(fact.id) && !taught_now_.contains(other.id)) claimants_[fact.id].push_back(other.id);
      }
    }
  }
}

// Rivals and a raised threshold can take a new fact's questions from it. Returns whether any was missed for that. One
// that an older fact hides is kept, since that one is offered for forgetting.
bool Change::drop_hidden_facts() {
  constexpr size_t part_size = 256;
  std::vector<Group> groups;
  for (const auto& [name, group] : pocket_.groups) {
    const bool is_new =
        std::ranges::any_of(group.facts, [&](const Fact& fact) { return taught_now_.contains(fact.id); });
    if (is_new && pocket_.groups.size() > 1) groups.push_back({group.facts});
  }
  if (groups.empty()) return false;
  const PocketView view = load_pocket_view(assistant_.engine().backend(), pocket_);
  const size_t before = facts_.size();
  for (size_t done = 0; done < groups.size(); done += part_size) {
    runner().report("asking with all facts in place", static_cast<int>(done), static_cast<int>(groups.size()));
    const std::span<const Group> part = std::span(groups).subspan(done, std::min(part_size, groups.size() - done));
    const std::vector<std::vector<std::string>> reasons = judge_in_pocket(runner(), part, view);
    for (size_t at = 0; at < part.size(); ++at) {
      for (size_t index = 0; index < reasons[at].size(); ++index) {
        const std::string& id = part[at].facts[index].id;
        if (reasons[at][index].empty() || !taught_now_.contains(id) || claimants_.contains(id)) continue;
        if (carried_.contains(id)) keep_waiting(facts_.at(id));
        reasons_[id] = reasons[at][index];
        remove(id);
      }
    }
  }
  return facts_.size() < before;
}

void Change::apply() {
  train_and_save();
  if (drop_hidden_facts()) train_and_save();
  taught_now_.clear();
  publish_pocket(assistant_.engine(), pocket_);
}

void Change::train_and_save() {
  constexpr int scale = 100;
  Plan planned = plan();
  const auto count_left = [&] {
    return static_cast<int>(std::ranges::count_if(planned, [&](const auto& facts) { return !is_trained(facts); }));
  };
  const int total = count_left();
  Clock::time_point next_save = Clock::now() + min_between_saves;
  for (int left = total; left > 0; left = count_left()) {
    std::vector<Group> wave = next_wave(planned);
    train(wave, [&](float share) {
      const float done = static_cast<float>(std::max(total - left, 0)) + share * static_cast<float>(wave.size());
      runner().report("learning", std::min(static_cast<int>(scale * done), scale * total), scale * total);
    });
    const std::vector<std::vector<std::string>> reasons = examine(wave);
    for (size_t at = 0; at < wave.size(); ++at) conclude(std::move(wave[at]), reasons[at]);
    planned = plan();
    const Clock::time_point now = Clock::now();
    if (count_left() == 0 || now < next_save) continue;
    save(planned);
    next_save = Clock::now() + std::max<Clock::duration>(min_between_saves, training_per_saving * (Clock::now() - now));
  }
  save(planned);
}

// Does nothing while an older fact waits for its new group.
void Change::save(const Plan& planned) {
  std::set<std::string> wanted;
  for (const auto& [id, name] : frozen_) wanted.insert(name);
  for (const std::vector<const Fact*>& facts : planned) {
    if (is_trained(facts))
      wanted.insert(name_of(facts));
    else if (std::ranges::any_of(facts, [&](const Fact* fact) { return !unsaved_.contains(fact->id); }))
      return;
  }
  bool is_changed = std::erase_if(pocket_.groups, [&](const auto& entry) { return !wanted.contains(entry.first); }) > 0;
  if (is_changed) prune_cached_rows(pocket_);
  std::set<std::string> added;
  for (const std::string& name : wanted) {
    if (auto group = finished_.extract(name)) {
      pocket_.groups[name] = std::move(group.mapped());
      added.insert(name);
    }
  }
  bool lacks_rival = false;
  for (auto& [name, group] : pocket_.groups) {
    lacks_rival |= std::ranges::any_of(group.rivals, [&](const std::string& rival) { return !wanted.contains(rival); });
    for (Fact& fact : group.facts) {
      unsaved_.erase(fact.id);
      is_changed |= std::exchange(fact, facts_.at(fact.id)) != facts_.at(fact.id);
    }
  }
  is_changed |= std::exchange(is_edited_, false);
  is_changed |= std::erase_if(pocket_.waiting, [&](const Fact& fact) {
                  return facts_.contains(fact.id) && !unsaved_.contains(fact.id);
                }) > 0;
  if (lacks_rival || !added.empty()) routers().settle_rivals(pocket_, added);
  if (is_changed || !added.empty()) write_pocket(path_, pocket_);
  if (routers_) routers_->store_rows(pocket_);
}

}  // namespace silt
