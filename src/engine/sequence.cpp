#include "engine/sequence.h"

#include <utility>

namespace silt {

Sequence Sequence::fork() const { return fork(length_); }

Sequence Sequence::fork(int length) const {
  Sequence twin(*this);
  twin.length_ = length;
  const size_t used = std::min(pages_.size(), static_cast<size_t>((length + page_tokens - 1) / page_tokens));
  twin.pages_.resize(used);
  twin.page_table_.resize(used);
  twin.previous_.reset();
  twin.midway_.reset();
  return twin;
}

Span Sequence::peek(int rows) {
  const auto open = static_cast<size_t>(length_ / page_tokens);
  if (open < pages_.size() && pages_[open].use_count() > 1) {
    std::shared_ptr<State> own = backend_->allocate(StateKind::page, shape_);
    backend_->copy(*pages_[open], *own);
    own->tokens = pages_[open]->tokens;
    page_table_[open] = own.get();
    pages_[open] = std::move(own);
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
    if (!midway_) midway_ = backend_->allocate(StateKind::recurrent, shape_);
    span.state_midway = midway_.get();
    span.midway_rows = rows - drafts;
  }
  length_ += rows;
  return span;
}

void Sequence::rollback(int drafts, int kept) {
  if (kept == drafts) return;
  length_ -= recurrent_ ? drafts : drafts - kept;
  std::swap(recurrent_, midway_);
}

}  // namespace silt
