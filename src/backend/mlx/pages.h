// Keys and values. MLX's attention reads one array, so a layer's part of every page lies in one, a slot for each page.
// A span whose slots follow each other is read where it lies; any other is gathered first.
#pragma once

#include <map>

#include "backend/mlx/weights.h"

namespace silt::mlx {

// Each is [1, kv_heads, positions, head_size].
struct KeysAndValues {
  array keys;
  array values;
};

class Page;

class PagePool {
 public:
  // Stores a row for each token of the batch, and returns the layer's arrays, which are still to be evaluated.
  KeysAndValues write(const Attention& op, const Batch& batch, const KeysAndValues& rows);

  // The span's first `length` positions.
  KeysAndValues read(const Attention& op, const Span& span, int length);

  void copy(const Page& from, const Page& to);

  // Gives the span's pages the first slots, in order. Pages that were there take the slots that these leave.
  void line_up(const Span& span);

 private:
  friend Page;

  KeysAndValues& layer(const Attention& op);
  void grow(array& part) const;
  void move(const std::vector<int>& from, const std::vector<int>& to);

  std::vector<Page*> slots_;                                       // null where free
  std::map<std::tuple<int64_t, int, int>, KeysAndValues> layers_;  // by offset, heads and head size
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

}  // namespace silt::mlx
