// New facts for one subject, beside those that it has: which replace which, and which are given up.
#pragma once

#include "pocket/fact.h"

namespace silt {

struct Verdict {
  Fact fact;
  bool learned = false;
  std::string reason;          // why it was missed; empty if it was learned
  std::vector<Fact> replaced;  // older answers to the same question, now forgotten
};

class Revision {
 public:
  explicit Revision(std::vector<Fact> old) : old_(std::move(old)) {}

  // The verdict must outlive the revision, which fills it in.
  void offer(Verdict& verdict);

  // Whether there is anything to train, and then the facts to train, by id.
  bool is_open() const { return !offered_.empty(); }
  std::vector<Fact> facts() const;

  // Takes the reasons why each of facts() was missed. With none the revision is done, and this returns true.
  // Otherwise it gives up at least one new fact, and never an old one.
  bool conclude(std::span<const std::string> reasons);

 private:
  void refuse(Verdict& verdict, std::string reason);
  void settle_repeats();

  std::vector<Fact> old_;
  std::vector<Verdict*> offered_;
  std::vector<std::pair<Verdict*, const Verdict*>> repeats_;  // and what each repeats
};

}  // namespace silt
