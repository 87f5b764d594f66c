#include "backend/mlx/pages.h"

#include <mlx/ops.h>
#include <mlx/transforms.h>

#include <algorithm>

namespace silt::mlx {
namespace {

constexpr int position_axis = 2;
constexpr size_t least_growth = 4;  // pages

int pages_for(int positions) { return (positions + page_tokens - 1) / page_tokens; }

std::vector<int> slots_of(const Span& span, int length) {
  std::vector<int> slots(pages_for(length));
  for (int index = 0; index < std::ssize(slots); ++index) slots[index] = page_of(span, index).slot();
  return slots;
}

bool are_consecutive(const std::vector<int>& numbers) {
  return std::ranges::adjacent_find(numbers, [](int a, int b) { return b != a + 1; }) == numbers.end();
}

array view(const array& part, int first, int count) {
  return mx::slice(part, {0, 0, first, 0}, {1, part.shape(1), first + count, part.shape(3)});
}

array gather(const array& part, const std::vector<int>& slots) {
  const int heads = part.shape(1);
  std::vector<int> rows;
  for (int head = 0; head < heads; ++head) {
    for (const int slot : slots) rows.push_back(head * (part.shape(position_axis) / page_tokens) + slot);
  }
  const array taken = mx::take(mx::reshape(part, {-1, page_tokens * part.shape(3)}),
                               make_array(rows, {static_cast<int>(rows.size())}), 0);
  return mx::reshape(taken, {1, heads, -1, part.shape(3)});
}

// MLX writes in place, provided that nothing else refers to the old array when this is evaluated.
void put(array& part, const std::vector<int>& positions, const array& rows) {
  const auto count = static_cast<int>(positions.size());
  if (are_consecutive(positions)) {
    part = mx::slice_update(part, rows, mx::Shape{0, 0, positions[0], 0},
                            {1, part.shape(1), positions[0] + count, part.shape(3)});
  } else {
    part = mx::put_along_axis(part, make_array(positions, {1, 1, count, 1}), rows, position_axis);
  }
}

}  // namespace

Page::Page(std::shared_ptr<PagePool> pool) : pool_(std::move(pool)) {
  std::vector<Page*>& slots = pool_->slots_;
  slot_ = static_cast<int>(std::ranges::find(slots, nullptr) - slots.begin());
  if (slot_ == std::ssize(slots)) slots.resize(slots.size() + std::max(least_growth, slots.size() / 8));
  slots[slot_] = this;
}

void PagePool::grow(array& part) const {
  const int missing = static_cast<int>(slots_.size()) * page_tokens - part.shape(position_axis);
  if (missing == 0) return;
  part = mx::concatenate({part, mx::zeros({1, part.shape(1), missing, part.shape(3)}, mx::float16)}, position_axis);
}

KeysAndValues& PagePool::layer(const Attention& op) {
  const std::tuple key{op.page_offset, op.kv_heads, op.head_size};
  if (!layers_.contains(key)) {
    const mx::Shape shape{1, op.kv_heads, static_cast<int>(slots_.size()) * page_tokens, op.head_size};
    layers_.emplace(key, KeysAndValues{mx::zeros(shape, mx::float16), mx::zeros(shape, mx::float16)});
  }
  KeysAndValues& found = layers_.at(key);
  grow(found.keys);
  grow(found.values);
  return found;
}

KeysAndValues PagePool::write(const Attention& op, const Batch& batch, const KeysAndValues& rows) {
  std::vector<int> positions;
  for (const Span& span : batch.spans) {
    for (int at = span.position; at < span.position + span.rows; ++at) {
      positions.push_back(page_of(span, at / page_tokens).slot() * page_tokens + at % page_tokens);
    }
  }
  KeysAndValues& stored = layer(op);
  put(stored.keys, positions, rows.keys);
  put(stored.values, positions, rows.values);
  return stored;
}

KeysAndValues PagePool::read(const Attention& op, const Span& span, int length) {
  const std::vector<int> slots = slots_of(span, length);
  const auto part = [&](const array& all) {
    return are_consecutive(slots) ? view(all, slots[0] * page_tokens, length) : view(gather(all, slots), 0, length);
  };
  const KeysAndValues& stored = layer(op);
  return {part(stored.keys), part(stored.values)};
}

void PagePool::copy(const Page& from, const Page& to) { move({from.slot()}, {to.slot()}); }

void PagePool::line_up(const Span& span) {
  std::vector<int> slots = slots_of(span, span.position + span.rows);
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

// A layer at a time, so that little memory is needed, and in two steps, so that the write is in place.
void PagePool::move(const std::vector<int>& from, const std::vector<int>& to) {
  std::vector<int> positions;
  for (const int slot : to) {
    for (int at = 0; at < page_tokens; ++at) positions.push_back(slot * page_tokens + at);
  }
  for (auto& [key, stored] : layers_) {
    grow(stored.keys);
    grow(stored.values);
    const Arrays moved{gather(stored.keys, from), gather(stored.values, from)};
    mx::async_eval(moved);
    mx::synchronize();
    put(stored.keys, positions, moved[0]);
    put(stored.values, positions, moved[1]);
    mx::async_eval(stored.keys, stored.values);
  }
}

}  // namespace silt::mlx
