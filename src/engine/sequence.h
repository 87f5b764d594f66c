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
  Span extend(int rows);

  // The same, but the sequence stays where it is, so other tokens can be tried from there.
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
  std::shared_ptr<State> previous_;  // what the last span reads; held so that no fork writes it in the same batch
};

}  // namespace silt
