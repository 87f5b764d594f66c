// The positions that one query of (block-sparse) attention attends to, in ascending order.
#pragma once

namespace silt {

// The positions of the selected blocks, followed by those of the query's own block if that is incomplete.
template <class Number>
class Selection {
 public:
  // Dense causal attention: all positions up to the query's own.
  constexpr explicit Selection(int position) : tail_(position + 1) {}

  // `blocks` is the query's row of the output of SelectBlocks.
  constexpr Selection(int position, const Number* blocks, int budget, int block_tokens) : Selection(position) {
    if (const int whole = (position + 1) / block_tokens; whole > budget) {
      blocks_ = blocks;
      block_tokens_ = block_tokens;
      chosen_ = budget * block_tokens;
      tail_start_ = whole * block_tokens;
      tail_ -= tail_start_;
    }
  }

  constexpr bool is_dense() const { return chosen_ == 0; }
  constexpr int size() const { return chosen_ + tail_; }

  constexpr int operator[](int index) const {
    if (index >= chosen_) return tail_start_ + index - chosen_;
    return static_cast<int>(blocks_[index / block_tokens_]) * block_tokens_ + index % block_tokens_;
  }

  constexpr bool contains(int position) const {
    if (position >= tail_start_) return position < tail_start_ + tail_;
    const int block = position / block_tokens_;
    int low = 0;
    for (int high = chosen_ / block_tokens_ - 1; low < high;) {
      const int middle = (low + high) / 2;
      static_cast<int>(blocks_[middle]) < block ? low = middle + 1 : high = middle;
    }
    return static_cast<int>(blocks_[low]) == block;
  }

 private:
  const Number* blocks_ = nullptr;
  int block_tokens_ = 1;
  int chosen_ = 0;  // positions
  int tail_start_ = 0;
  int tail_;
};

}  // namespace silt
