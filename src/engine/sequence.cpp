#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace silt {

Sequence Sequence::fork() const { return fork(length_); }

Sequence Sequence::fork(int length) const {
  Sequence snapshot(*this);
  snapshot.length_ = length;
  const size_t used = std::min(pages_.size(), static_cast<size_t>((length + page_tokens - 1) / page_tokens));
  snapshot.pages_.resize(used);
  snapshot.page_table_.resize(used);
  snapshot.previous_.reset();
  snapshot.rollback_state_.reset();
  return snapshot;
}

Span Sequence::peek(int rows) {
  const auto last_page = static_cast<size_t>(length_ / page_tokens);
  if (last_page < pages_.size() && pages_[last_page].use_count() > 1) {
    std::shared_ptr<State> own = backend_->allocate(StateKind::page, shape_);
    backend_->copy(*pages_[last_page], *own);
    own->tokens = pages_[last_page]->tokens;
    page_table_[last_page] = own.get();
    pages_[last_page] = std::move(own);
  }
  while (shape_.page > 0 && std::ssize(pages_) * page_tokens < length_ + rows) {
    page_table_.push_back(pages_.emplace_back(backend_->allocate(StateKind::page, shape_)).get());
  }
  return {.rows = rows, .position = length_, .pages = page_table_, .state_in = recurrent_.get()};
}

Span Sequence::extend(int rows, int drafts) {
  Span span = peek(rows);
  previous_.reset();
  if (shape_.recurrent > 0 && recurrent_.use_count() != 1) {
    previous_ = std::exchange(recurrent_, backend_->allocate(StateKind::recurrent, shape_));
  }
  span.state_out = recurrent_.get();
  if (shape_.recurrent > 0 && drafts > 0) {
    if (!rollback_state_) rollback_state_ = backend_->allocate(StateKind::recurrent, shape_);
    span.rollback_state = rollback_state_.get();
    span.rollback_rows = rows - drafts;
  }
  length_ += rows;
  return span;
}

Span Sequence::draft_span(int position, int rows, bool is_recurrent) {
  if (position + rows > length_) peek(position + rows - length_);
  Span span{.rows = rows, .position = position, .pages = page_table_};
  if (!is_recurrent) return span;
  if (!rollback_state_) rollback_state_ = backend_->allocate(StateKind::recurrent, shape_);
  span.state_in = position == length_ ? recurrent_.get() : rollback_state_.get();
  span.state_out = rollback_state_.get();
  return span;
}

size_t Sequence::bytes_to_reach(int length, bool drafts) const {
  const auto last_page = static_cast<size_t>(length_ / page_tokens);
  const bool copies_page = last_page < pages_.size() && pages_[last_page].use_count() > 1;
  const size_t wanted = std::max<size_t>(pages_.size(), (length + page_tokens - 1) / page_tokens);
  const size_t pages = is_swapped_out_ ? wanted : wanted - pages_.size() + (copies_page ? 1 : 0);
  const size_t states = (is_swapped_out_ || recurrent_.use_count() != 1 ? 1 : 0) + (drafts && !rollback_state_ ? 1 : 0);
  return pages * backend_->state_bytes(StateKind::page, shape_) +
         states * backend_->state_bytes(StateKind::recurrent, shape_);
}

void Sequence::swap_out() {
  if (!is_swapped_out_) move_states(true);
}

void Sequence::swap_in() {
  if (is_swapped_out_) move_states(false);
}

void Sequence::move_states(bool to_host) {
  const auto copy_of = [&](const State& state, StateKind kind) {
    std::shared_ptr<State> copy = to_host ? backend_->allocate_on_host(kind, shape_) : backend_->allocate(kind, shape_);
    backend_->copy(state, *copy);
    copy->tokens = state.tokens;
    return copy;
  };
  Sequence moved(*backend_, shape_);
  moved.length_ = length_;
  moved.is_swapped_out_ = to_host;
  for (const State* page : page_table_) {
    moved.page_table_.push_back(moved.pages_.emplace_back(copy_of(*page, StateKind::page)).get());
  }
  if (recurrent_) moved.recurrent_ = copy_of(*recurrent_, StateKind::recurrent);
  *this = std::move(moved);
}

void Sequence::rollback(int drafts, int accepted) {
  if (accepted == drafts) return;
  length_ -= recurrent_ ? drafts : drafts - accepted;
  std::swap(recurrent_, rollback_state_);
}

}  // namespace silt
