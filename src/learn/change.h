// One change to a pocket file, from its lock to the new file. The caller edits the set of facts, and apply() trains
// the groups that the new set calls for. Nothing is loaded or computed before it is needed.
#pragma once

#include <chrono>
#include <set>

#include "learn/train/rivals.h"
#include "learn/write/questions.h"
#include "pocket/pocket_file.h"

namespace silt {

std::unique_ptr<FileLock> lock_pocket(const Path& path, const Progress& progress);

class Change {
 public:
  Change(Assistant& assistant, Path path, int threads, Progress progress);

  ModelRunner& runner();
  const PocketContents& pocket() const { return pocket_; }  // as it was last saved

  // By id, with those that are still to be trained. Origins and pins may be edited in place.
  std::map<std::string, Fact>& facts() { return facts_; }
  bool is_frozen(const std::string& id) const { return frozen_.contains(id); }

  // A new fact may be missed, and then leaves the set again.
  void add(Fact fact);
  void remove(const std::string& id);

  // Adds those of the groups, which were trained on other weights, that pass the judge on these.
  void add_trained(std::span<const Group> groups);

  // A waiting fact is kept in the file until it is trained or forgotten.
  void keep_waiting(const Fact& fact);
  void mark_missed(const std::string& id) { is_edited_ |= pocket_.missed.insert(id).second; }
  void forget_waiting(std::span<const Fact> facts);

  // Has the fact, and all that share its neurons from a pocket of version 1, trained again.
  void thaw(const std::string& id);

  // Saves on the way, so that a lesson that is cut off keeps its finished groups, and publishes at the end.
  void apply();

  // Nothing may be applied after this.
  void unlock() { lock_.reset(); }

  const std::map<std::string, std::string>& reasons() const { return reasons_; }  // why each new fact was missed

  // For each new fact, the older ones whose routers took most of its questions for their own.
  const std::map<std::string, std::vector<std::string>>& claimants() const { return claimants_; }

 private:
  using Plan = std::vector<std::vector<const Fact*>>;

  const Background& background();
  RouterTrainer& routers();
  Plan plan() const;
  bool is_trained(const std::vector<const Fact*>& facts) const;
  std::vector<Group> next_wave(const Plan& planned);
  void train(std::span<Group> wave, const std::function<void(float)>& report);
  std::vector<std::vector<std::string>> examine(std::span<const Group> wave);
  void conclude(Group group, std::span<const std::string> reasons);
  void note_claimants(const Group& group);
  void train_and_save();
  bool drop_hidden_facts();
  void save(const Plan& planned);

  Assistant& assistant_;
  Path path_;
  int threads_;
  Progress progress_;
  std::unique_ptr<FileLock> lock_;
  PocketContents pocket_;
  bool is_edited_ = false;  // whether `pocket_` has changed outside save()
  std::map<std::string, Fact> facts_;
  std::map<std::string, std::string> frozen_;  // from a fact's id to its group's name
  std::set<std::string> unsaved_;              // new facts
  std::set<std::string> taught_now_;           // the same, saved or not
  std::set<std::string> carried_;              // they go on waiting if they are missed
  std::map<std::string, Group> finished_;      // and not yet in the pocket
  std::map<std::string, std::string> reasons_;
  std::map<std::string, std::vector<std::string>> claimants_;
  std::optional<ModelRunner> runner_;
  std::optional<Background> background_;
  std::optional<QuestionWriter> writer_;
  std::optional<RouterTrainer> routers_;
};

}  // namespace silt
