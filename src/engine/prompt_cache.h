// Saved states of earlier requests, so that a prompt is computed only from where it leaves them. A recurrent state
// cannot be cut back, so it is saved at the places where later prompts are likely to leave.
#pragma once

#include <list>
#include <unordered_map>

#include "engine/scheduler.h"

namespace silt {

class PromptCache final : private Evictable {
 public:
  using IsCurrent = std::function<bool(const PocketView&)>;

  // The budget covers all that is saved. Memory that snapshots share counts once. Snapshots are also evicted when
  // the engine needs their memory. An engine has one prompt cache at a time.
  PromptCache(Engine& engine, size_t budget, IsCurrent is_current);
  PromptCache(const PromptCache&) = delete;
  PromptCache& operator=(const PromptCache&) = delete;
  ~PromptCache() override { engine_.backend().set_cache(nullptr); }

  // Makes a request that is otherwise complete resume from saved state and save its own. `landmarks` are the lengths
  // of the prompt that are worth a snapshot. Returns how many tokens it need not compute.
  // Owners share the budget but no state, or that count would let one read another's prompt token by token.
  int attach(Request& request, std::span<const int> landmarks, int owner);

  // Drops what was computed with a version of a pocket that is no longer current.
  void drop_stale();
  void clear();

  size_t bytes() const override { return bytes_; }

 private:
  // Shared by the snapshots of one request.
  struct History {
    std::vector<int32_t> tokens;
    int prompt_length;
    int branch;  // where the prompt left an earlier one
    PocketView pocket;
    int owner;
    std::vector<ImageMark> images;
  };
  struct Entry {
    std::shared_ptr<const History> history;
    Sequence state;
    size_t own_bytes;
    int shared = 0;  // tokens in common with those last compared
  };

  bool evict() override;
  void compare(const History& history, int length);
  std::vector<int> plan_snapshots(const History& history, int reused, std::span<const int> landmarks) const;
  void save(const std::shared_ptr<const History>& history, Sequence state);
  void count(const Entry& entry, int change);
  void drop_if(const std::function<bool(const Entry&)>& condition);
  bool is_stale(const PocketView& pocket) const { return !is_current_(pocket); }

  Engine& engine_;
  IsCurrent is_current_;
  size_t budget_;
  bool recurrent_;
  size_t page_bytes_;
  size_t recurrent_bytes_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // the next to be dropped comes first
  std::unordered_map<const State*, int> users_;
};

}  // namespace silt
