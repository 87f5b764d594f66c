#include "backend/mlx/pages.h"

#include <mlx/ops.h>
#include <mlx/transforms.h>

#include <algorithm>

namespace silt::mlx {
namespace {

constexpr size_t min_growth = 4;  // pages

std::vector<int> slots_of(const Span& span, int begin, int end) {
  std::vector<int> slots;
  for (int index = begin / page_tokens; index * page_tokens < end; ++index)
    slots.push_back(page_of(span, index).slot());
  return slots;
}

bool are_consecutive(const std::vector<int>& numbers) {
  return std::ranges::adjacent_find(numbers, [](int a, int b) { return b != a + 1; }) == numbers.end();
}

array view(const array& plane, int first, int count) {
  return mx::slice(plane, {0, 0, first, 0}, {1, plane.shape(1), first + count, plane.shape(3)});
}

array gather(const array& plane, const std::vector<int>& slots) {
  const int heads = plane.shape(1);
  std::vector<int> rows;
  for (int head = 0; head < heads; ++head) {
    for (const int slot : slots) rows.push_back(head * (plane.shape(token_axis) / page_tokens) + slot);
  }
  const array taken = mx::take(mx::reshape(plane, {-1, page_tokens * plane.shape(3)}),
                               make_array(rows, {static_cast<int>(rows.size())}), 0);
  return mx::reshape(taken, {1, heads, -1, plane.shape(3)});
}

// MLX writes in place, provided that nothing else refers to the old array when this is evaluated.
void put(array& plane, const std::vector<int>& places, const array& rows) {
  const auto count = static_cast<int>(places.size());
  if (are_consecutive(places)) {
    plane = mx::slice_update(plane, rows, mx::Shape{0, 0, places[0], 0},
                             {1, plane.shape(1), places[0] + count, plane.shape(3)});
  } else {
    plane = mx::put_along_axis(plane, make_array(places, {1, 1, count, 1}), rows, token_axis);
  }
}

}  // namespace

Page::Page(std::shared_ptr<PagePool> pool) : pool_(std::move(pool)) {
  std::vector<Page*>& slots = pool_->slots_;
  slot_ = static_cast<int>(std::ranges::find(slots, nullptr) - slots.begin());
  if (slot_ == std::ssize(slots)) slots.resize(slots.size() + std::max(min_growth, slots.size() / 8));
  slots[slot_] = this;
}

std::vector<int> token_slots(const Batch& batch) {
  std::vector<int> places;
  for (const Span& span : batch.spans) {
    for (int row = 0; row < span.rows; ++row) places.push_back(token_slot(span, span.position + row));
  }
  return places;
}

array& PagePool::grown(Plane plane) {
  const auto zeros = [&](int places) { return mx::zeros({1, plane.heads, places, plane.size}, mx::float16); };
  const int places = static_cast<int>(slots_.size()) * page_tokens;
  if (!planes_.contains(plane)) planes_.emplace(plane, zeros(places));
  array& all = planes_.at(plane);
  if (const int held = all.shape(token_axis); held < places)
    all = mx::concatenate({all, zeros(places - held)}, token_axis);
  return all;
}

array PagePool::write(Plane plane, const std::vector<int>& places, const array& rows) {
  array& all = grown(plane);
  put(all, places, mx::astype(rows, mx::float16));
  return all;
}

array PagePool::read(Plane plane, const Span& span, int begin, int end) {
  const std::vector<int> slots = slots_of(span, begin, end);
  if (are_consecutive(slots)) return view(grown(plane), token_slot(span, begin), end - begin);
  return view(gather(grown(plane), slots), begin % page_tokens, end - begin);
}

void PagePool::copy(const Page& from, const Page& to) { move({from.slot()}, {to.slot()}); }

void PagePool::defragment(const Span& span) {
  std::vector<int> slots = slots_of(span, 0, span.position + span.rows);
  if (are_consecutive(slots)) return;
  std::ranges::sort(slots);
  if (std::ranges::adjacent_find(slots) != slots.end()) return;  // a page that is listed twice

  const std::vector<Page*> before = slots_;
  for (int index = 0; index < std::ssize(slots); ++index) {
    Page& page = page_of(span, index);
    if (slots_[index] != nullptr) slots_[index]->slot_ = page.slot_;
    std::swap(slots_[index], slots_[page.slot_]);
    page.slot_ = index;
  }
  std::vector<int> from;
  std::vector<int> to;
  for (int slot = 0; slot < std::ssize(before); ++slot) {
    if (before[slot] == nullptr || before[slot]->slot_ == slot) continue;
    from.push_back(slot);
    to.push_back(before[slot]->slot_);
  }
  move(from, to);
}

// A plane at a time, so that little memory is needed, and in two steps, so that the write is in place.
void PagePool::move(const std::vector<int>& from, const std::vector<int>& to) {
  std::vector<int> places;
  for (const int slot : to) {
    for (int at = 0; at < page_tokens; ++at) places.push_back(slot * page_tokens + at);
  }
  for (const auto& entry : planes_) {
    const array moved = gather(grown(entry.first), from);
    mx::async_eval(moved);
    mx::synchronize();
    mx::async_eval(write(entry.first, places, moved));
  }
}

}  // namespace silt::mlx
