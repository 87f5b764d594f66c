#include "learn/learner.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "learn/evaluate/judge.h"
#include "learn/extract/listing.h"
#include "learn/extract/reading.h"
#include "learn/train/rivals.h"
#include "learn/train/value.h"
#include "pocket/neurons.h"

namespace silt {
namespace {

constexpr float max_stray = 1e-3F;  // of ordinary tokens

std::unique_ptr<FileLock> lock_pocket(const Path& path, const Progress& progress) {
  while (true) {
    auto lock = std::make_unique<FileLock>(pocket_lock_path(path), FileLock::Mode::try_once);
    if (lock->held()) return lock;
    progress("waiting for another writer of the pocket file", 0, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// A change to the pocket file, from the lock to the new file. Nothing is loaded or computed before it is needed.
class Change {
 public:
  explicit Change(const Learner& learner)
      : learner_(learner),
        lock_(lock_pocket(learner.pocket_path, learner.progress)),
        pocket_(read_pocket(learner.pocket_path, learner.assistant.engine().model())),
        cache_(pocket_.fingerprint, pocket_.layer),
        namer_(learner.assistant.tokenizer()) {}

  const PocketContents& pocket() const { return pocket_; }

  ModelRunner& runner() {
    if (!runner_) runner_.emplace(learner_.assistant, pocket_.layer, learner_.threads, learner_.progress);
    return *runner_;
  }

  // Gives each subject its key and neurons, from its facts alone, in waves that fit the device. `on_wave` gets each
  // wave with the place of its first subject.
  void train(std::span<Subject> subjects,
             const std::function<void(size_t, std::span<const Subject* const>, std::span<const Key>)>& on_wave) {
    constexpr int scale = 100;
    for (size_t done = 0; done < subjects.size();) {
      const Background& prepared = background();
      const std::vector<const Subject*> wave = next_wave(subjects.subspan(done));
      const auto report = [&](float share) {
        const float at = static_cast<float>(done) + share * static_cast<float>(wave.size());
        runner().report("learning", static_cast<int>(scale * at), scale * static_cast<int>(subjects.size()));
      };
      report(0);
      const std::vector<Key> keys = fit_keys(runner(), prepared, namer_, wave);
      for (size_t at = 0; at < wave.size(); ++at) set_key(subjects[done + at], keys[at].weights, keys[at].unit);
      report(0.15F);
      const auto on_step = [&](float share) { report(0.3F + 0.7F * share); };
      const std::vector<std::vector<float>> values = train_values(runner(), wave, prepared.residual_length, on_step);
      for (size_t at = 0; at < wave.size(); ++at) {
        if (!std::isfinite(dot(values[at], values[at]))) {
          fail("training on \"{}\" gave values that are not numbers", printable(wave[at]->name()));
        }
        set_value(subjects[done + at], values[at]);
      }
      on_wave(done, wave, keys);
      done += wave.size();
    }
  }

  void install(const Subject& subject, const Key& key) {
    cache_key_rows(cache_, subject, key.support);
    const std::string identity = subject_identity(subject.name());
    remove(identity);
    pocket_.subjects[identity] = subject;
  }

  void remove(const std::string& identity) {
    changed_.insert(identity);
    if (auto old = pocket_.subjects.extract(identity)) outdated_.push_back(std::move(old.mapped()));
  }

  void save() {
    if (!changed_.empty()) {
      if (!pocket_.subjects.empty()) settle_rivals(runner(), background(), namer_, cache_, changed_, pocket_);
      write_pocket(learner_.pocket_path, pocket_);
      for (const Subject& subject : outdated_) uncache_rows(cache_, subject);
    }
    publish_pocket(learner_.assistant.engine(), pocket_);
  }

 private:
  const Background& background() {
    if (!background_) background_ = prepare_background(runner(), namer_, cache_);
    return *background_;
  }

  std::vector<const Subject*> next_wave(std::span<const Subject> left) {
    Engine& engine = runner().engine();
    const size_t most = std::max(1, engine.backend().batch_sizes().prefill / 32);
    const size_t room = engine.backend().free_bytes() / 3;
    std::vector<const Subject*> wave;
    size_t bytes = 0;
    for (const Subject& subject : left) {
      bytes += lesson_bytes(engine, subject);
      if (!wave.empty() && (bytes > room || wave.size() == most)) break;
      wave.push_back(&subject);
    }
    return wave;
  }

  const Learner& learner_;
  std::unique_ptr<FileLock> lock_;
  PocketContents pocket_;
  RowCache cache_;
  Namer namer_;
  std::optional<ModelRunner> runner_;
  std::optional<Background> background_;
  std::set<std::string> changed_;
  std::vector<Subject> outdated_;
};

std::vector<Verdict> read_input(ModelRunner& runner, const TeachingInput& input,
                                std::span<const std::string> questions) {
  std::vector<Reading> readings = read_sentences(runner, list_facts(runner, input.texts));
  std::ranges::move(read_rows(runner, input.rows), std::back_inserter(readings));
  if (std::ranges::none_of(readings, &std::string::empty, &Reading::problem)) {
    if (readings.empty()) fail("the text holds no fact");
    fail("the text holds no fact to learn. \"{}\": {}", printable(readings[0].fact.text), readings[0].problem);
  }
  std::vector<Verdict> verdicts;
  for (auto& [fact, problem] : readings) {
    for (const std::string& question : questions) {
      if (problem.empty()) add_question(runner, fact, question);
    }
    verdicts.push_back({.fact = std::move(fact), .reason = std::move(problem)});
  }
  return verdicts;
}

std::vector<Revision> plan_revisions(const PocketContents& pocket, std::span<Verdict> verdicts) {
  std::vector<Revision> revisions;
  std::map<std::string, size_t> places;
  size_t subjects = pocket.subjects.size();
  for (Verdict& verdict : verdicts) {
    if (!verdict.reason.empty()) continue;
    const auto [place, is_first] = places.emplace(subject_identity(verdict.fact.subject), revisions.size());
    if (is_first) {
      const auto old = pocket.subjects.find(place->first);
      subjects += old == pocket.subjects.end() ? 1 : 0;
      revisions.emplace_back(old == pocket.subjects.end() ? std::vector<Fact>{} : old->second.facts);
    }
    revisions[place->second].offer(verdict);
  }
  if (subjects > max_subjects) fail("that would make {} subjects, and a pocket holds {}", subjects, max_subjects);
  return revisions;
}

template <class Pocket>
auto& find_fact(Pocket& pocket, const std::string& id) {
  for (auto& [identity, subject] : pocket.subjects) {
    const auto fact = std::ranges::find(subject.facts, id, &Fact::id);
    if (fact != subject.facts.end()) return *fact;
  }
  fail("there is no fact with the id '{}'", printable(id));
}

void check_unpinned(const Fact& fact) {
  if (fact.pinned) fail("the fact {} is pinned; unpin it first", fact.id);
}

}  // namespace

std::vector<Verdict> Learner::teach(const TeachingInput& input, std::span<const std::string> questions) const {
  Change change(*this);
  std::vector<Verdict> verdicts = read_input(change.runner(), input, questions);
  for (const Verdict& verdict : verdicts) on_found(verdict.fact);
  std::vector<Revision> revisions = plan_revisions(change.pocket(), verdicts);

  // A missed fact must leave no trace, so a subject that has one is trained again without it.
  while (true) {
    std::erase_if(revisions, [](const Revision& revision) { return !revision.is_open(); });
    if (revisions.empty()) break;
    std::vector<Subject> subjects;
    subjects.reserve(revisions.size());
    for (const Revision& revision : revisions) subjects.push_back({revision.facts()});
    change.train(subjects, [&](size_t first, std::span<const Subject* const> wave, std::span<const Key> keys) {
      std::vector<std::vector<std::string>> reasons = judge(change.runner(), wave);
      for (size_t at = 0; at < wave.size(); ++at) {
        if (keys[at].stray > max_stray) {
          std::ranges::fill(reasons[at],
                            text("it would change unrelated replies: its subject is mistaken for {:.1f}% of "
                                 "ordinary text",
                                 100 * keys[at].stray));
        }
        if (revisions[first + at].conclude(reasons[at])) change.install(*wave[at], keys[at]);
      }
    });
  }
  change.save();
  return verdicts;
}

std::vector<Fact> Learner::forget(std::span<const std::string> ids) const {
  Change change(*this);
  std::vector<Fact> forgotten;
  std::map<std::string, std::vector<Fact>> remaining;
  for (const std::string& id : ids) {
    const Fact& fact = find_fact(change.pocket(), id);
    check_unpinned(fact);
    const std::string identity = subject_identity(fact.subject);
    std::vector<Fact>& facts =
        remaining.try_emplace(identity, change.pocket().subjects.at(identity).facts).first->second;
    if (std::erase(facts, fact) > 0) forgotten.push_back(fact);
  }
  std::vector<Subject> subjects;
  for (auto& [identity, facts] : remaining) {
    change.remove(identity);
    if (!facts.empty()) subjects.push_back({std::move(facts)});
  }
  change.train(subjects, [&](size_t, std::span<const Subject* const> wave, std::span<const Key> keys) {
    for (size_t at = 0; at < wave.size(); ++at) change.install(*wave[at], keys[at]);
  });
  change.save();
  return forgotten;
}

std::vector<Fact> forget_all(const Path& pocket_path, const Model& model, const Progress& progress) {
  const std::unique_ptr<FileLock> lock = lock_pocket(pocket_path, progress);
  PocketContents pocket = read_pocket(pocket_path, model);
  std::vector<Fact> facts = pocket.facts();
  std::ranges::for_each(facts, check_unpinned);
  const auto subjects = std::exchange(pocket.subjects, {});
  write_pocket(pocket_path, pocket);
  const RowCache cache(pocket.fingerprint, pocket.layer);
  for (const auto& [identity, subject] : subjects) uncache_rows(cache, subject);
  return facts;
}

Fact pin_fact(const Path& pocket_path, const Model& model, const std::string& id, bool pinned,
              const Progress& progress) {
  const std::unique_ptr<FileLock> lock = lock_pocket(pocket_path, progress);
  PocketContents pocket = read_pocket(pocket_path, model);
  Fact& fact = find_fact(pocket, id);
  fact.pinned = pinned;
  write_pocket(pocket_path, pocket);
  return fact;
}

}  // namespace silt
