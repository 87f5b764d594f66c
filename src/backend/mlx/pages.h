// The paged KV cache. MLX's attention reads one array, so a layer's part of every page lies in one pool array, with a
// slot for each page. A span whose slots are consecutive is read in place; any other is gathered first.
#pragma once

#include <compare>
#include <map>

#include "backend/mlx/weights.h"

namespace silt::mlx {

// Names one array of a pool, which is F16 and [1, heads, token slots, size].
struct Plane {
  int64_t offset;  // of the layer
  int index;       // within the layer
  int heads;
  int size;

  auto operator<=>(const Plane&) const = default;
};

inline constexpr int token_axis = 2;

class Page;

class PagePool {
 public:
  // Stores a row at each of these token slots, and returns the plane, which is still to be evaluated.
  array write(Plane plane, const std::vector<int>& places, const array& rows);

  // The span's positions from `begin` to before `end`.
  array read(Plane plane, const Span& span, int begin, int end);

  void copy(const Page& from, const Page& to);

  // Moves the span's pages to the first slots, in order, by swapping with the pages that were there.
  void defragment(const Span& span);

 private:
  friend Page;

  array& grown(Plane plane);
  void move(const std::vector<int>& from, const std::vector<int>& to);

  std::vector<Page*> slots_;  // null where free
  std::map<Plane, array> planes_;
};

class Page : public State {
 public:
  explicit Page(std::shared_ptr<PagePool> pool);
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page() override { pool_->slots_[slot_] = nullptr; }

  PagePool& pool() const { return *pool_; }
  int slot() const { return slot_; }

 private:
  friend PagePool;

  std::shared_ptr<PagePool> pool_;
  int slot_;
};

inline Page& page_of(const Span& span, int index) { return *static_cast<Page*>(span.pages[index]); }
inline PagePool& pool_of(const Batch& batch) { return page_of(batch.spans[0], 0).pool(); }

inline int token_slot(const Span& span, int position) {
  return page_of(span, position / page_tokens).slot() * page_tokens + position % page_tokens;
}

// By row.
std::vector<int> token_slots(const Batch& batch);

}  // namespace silt::mlx
