// The state of one sequence on a backend. Pages are added as it grows; forks share what neither has changed.
#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace silt {

class Sequence {
 public:
  Sequence(Backend& backend, const StateShape& shape) : backend_(&backend), shape_(shape) {}
  Sequence(Sequence&&) = default;
  Sequence& operator=(Sequence&&) = default;
  ~Sequence() = default;

  int length() const { return length_; }

  // A snapshot. It costs nothing until one of the two is extended.
  Sequence fork() const;

  // A snapshot of the first tokens. A recurrent state cannot be cut back, so there it must be all of them.
  Sequence fork(int length) const;

  // The memory that it holds, which forks may share. Either may be none.
  std::span<State* const> pages() const { return page_table_; }
  const State* recurrent() const { return recurrent_.get(); }

  // The span of the next `rows` tokens. It must be submitted before this sequence is used again.
  // The last `drafts` of them may be taken back.
  Span extend(int rows, int drafts = 0);

  // Takes back the last span's drafts after the first `accepted`. A recurrent state goes back to before all of them, so
  // the kept ones must be run again: that costs a few rows, where a state for each draft would cost its memory traffic.
  void rollback(int drafts, int accepted);

  // As extend(), but the sequence stays where it is, so other tokens can be tried from there.
  Span peek(int rows);

 private:
  Sequence(const Sequence&) = default;
  Sequence& operator=(const Sequence&) = default;

  Backend* backend_;
  StateShape shape_;
  int length_ = 0;
  std::vector<std::shared_ptr<State>> pages_;
  std::vector<State*> page_table_;
  std::shared_ptr<State> recurrent_;
  std::shared_ptr<State> previous_;        // what the last span reads; held so that no fork writes it in the same batch
  std::shared_ptr<State> rollback_state_;  // the recurrent state before the drafts; never shared
};

}  // namespace silt
