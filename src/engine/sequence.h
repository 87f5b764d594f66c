// One sequence's paged KV cache and recurrent state. Forks share both copy-on-write, which gives prefix caching.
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

  // A snapshot of a prefix. A recurrent state cannot be truncated, so with one `length` must be the whole length.
  Sequence fork(int length) const;

  // The page table and the recurrent state, which forks may share. Either may be empty.
  std::span<State* const> pages() const { return page_table_; }
  const State* recurrent() const { return recurrent_.get(); }

  // The span of the next `rows` tokens. It must be submitted before this sequence is used again. The last `drafts` of
  // the tokens can be rolled back.
  Span extend(int rows, int drafts = 0);

  // Discards the last span's drafts after the first `accepted`. A recurrent state returns to before all drafts, so the
  // accepted ones are recomputed: a few more rows cost less than the memory traffic of a state per draft.
  void rollback(int drafts, int accepted);

  // Like extend(), but the sequence does not advance, so that several continuations can be tried.
  Span peek(int rows);

  // Rows for a draft network alone, so the sequence does not advance. With `is_recurrent` they follow its end, or the
  // rows of the last call, and the state goes on in a spare copy.
  Span draft_span(int position, int rows, bool is_recurrent);

  // The device memory that it would allocate to grow to this length, with or without drafts.
  size_t bytes_to_reach(int length, bool drafts) const;

  // Swapping. The copy shares nothing with the forks. It must be swapped in before it is extended or forked.
  void swap_out();  // fails, and changes nothing, if the host lacks the memory
  void swap_in();
  bool is_swapped_out() const { return is_swapped_out_; }

 private:
  Sequence(const Sequence&) = default;
  Sequence& operator=(const Sequence&) = default;

  void move_states(bool to_host);

  Backend* backend_;
  StateShape shape_;
  int length_ = 0;
  bool is_swapped_out_ = false;
  std::vector<std::shared_ptr<State>> pages_;
  std::vector<State*> page_table_;
  std::shared_ptr<State> recurrent_;
  std::shared_ptr<State> previous_;        // what the last span reads; held so that no fork writes it in the same batch
  std::shared_ptr<State> rollback_state_;  // the recurrent state before the drafts; never shared
};

}  // namespace silt
