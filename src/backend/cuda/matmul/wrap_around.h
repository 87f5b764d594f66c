// Stream-K scheduling by McNaughton's wrap-around rule, which keeps the order of every sum.
//
// An item is one K split of one block of weight rows. The items lie end to end, and each worker gets an equal share of
// their chunks. It goes through its share backwards. So an item that two workers share is begun by the first at once,
// and ended by the second last of all, from the first one's running totals.
#pragma once

#include <algorithm>

#include "backend/cuda/runtime/integers.h"

namespace silt::cuda {

// Consecutive chunks of one item.
struct ItemPart {
  int block;
  int split;
  int begin;
  int end;
  bool is_begun;  // by the worker before
  bool is_ended;  // else the next worker goes on with it
};

struct WrapAround {
  int chunks;
  int split_chunks;  // the last split is padded to as many
  int splits;
  int length;  // of all items
  int share;

  WrapAround(int blocks, int row_chunks, int each, int max_workers)
      : chunks(row_chunks),
        split_chunks(each),
        splits(ceil_div(chunks, each)),
        length(blocks * splits * split_chunks),
        share(std::max(split_chunks, ceil_div(length, max_workers))) {}

  int workers() const { return ceil_div(length, share); }

  template <class Visit>
  [[gnu::always_inline]] constexpr void each_part(int worker, Visit visit) const {
    const int first = worker * share;
    for (int last = std::min(first + share, length); last > first;) {
      const int item = (last - 1) / split_chunks;
      const int from = std::max(first, item * split_chunks);
      const int split = item % splits;
      const int shift = (split - item) * split_chunks;
      const int end = std::min(last + shift, chunks);
      if (from + shift < end) {
        visit(ItemPart{item / splits, split, from + shift, end, from > item * split_chunks,
                       end == std::min((split + 1) * split_chunks, chunks)});
      }
      last = from;
    }
  }
};

}  // namespace silt::cuda
