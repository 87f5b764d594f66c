#include "engine/prompt_cache.h"

#include <algorithm>

namespace silt {
namespace {

constexpr size_t max_entries = 1024;  // each is compared with every prompt

// In tokens. A snapshot costs a batch and a copy of the state, so it must be able to save some work.
constexpr int min_gain = 16;
constexpr int long_stride = 4096;
constexpr int question_length = 256;  // what may change at the end of a long document
constexpr int unsettled_end = 4;      // text that is continued may be tokenized differently there

}  // namespace

PromptCache::PromptCache(Engine& engine, size_t budget, IsCurrent is_current)
    : engine_(engine),
      is_current_(std::move(is_current)),
      budget_(budget),
      recurrent_(engine.state().recurrent > 0),
      page_bytes_(engine.backend().state_bytes(StateKind::page, engine.state())),
      recurrent_bytes_(engine.backend().state_bytes(StateKind::recurrent, engine.state())) {
  engine.backend().set_cache(this);
}

bool PromptCache::evict() {
  if (entries_.empty()) return false;
  count(entries_.front(), -1);
  entries_.pop_front();
  return true;
}

void PromptCache::compare(const History& history, int length) {
  for (Entry& entry : entries_) {
    const History& other = *entry.history;
    const bool usable = other.pocket == history.pocket && other.owner == history.owner;
    entry.shared =
        usable ? shared_length(std::span(history.tokens).first(length), history.images, other.tokens, other.images) : 0;
  }
}

int PromptCache::attach(Request& request, std::span<const int> landmarks, int owner) {
  if (budget_ == 0) return 0;
  const int length = static_cast<int>(request.prompt.size());
  const auto history =
      std::make_shared<History>(History{request.prompt, length, 0, request.pocket, owner, request.images.marks()});
  compare(*history, length - 1);  // the last token gives the logits
  int reused = 0;
  int& branch = history->branch;
  const Entry* best = nullptr;
  for (const Entry& entry : entries_) {
    const int usable = std::min(entry.shared, entry.state.length());
    if (entry.shared < std::min(entry.history->prompt_length, length - 1)) branch = std::max(branch, entry.shared);
    if (usable <= reused || (recurrent_ && usable < entry.state.length())) continue;
    reused = usable;
    best = &entry;
  }
  if (best) request.resume = best->state.fork(reused);

  // Of the snapshots along this prompt, those that it may come back to are renewed, and the others go first.
  std::list<Entry> renewed;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    const int at = entry->state.length();
    if (&*entry == best) {
      renewed.splice(renewed.begin(), entries_, entry);
    } else if (entry->shared >= at) {
      const bool needed = at == entry->history->branch || std::ranges::count(landmarks, at) > 0;
      needed ? renewed.splice(renewed.end(), entries_, entry) : entries_.splice(entries_.begin(), entries_, entry);
    }
  }
  entries_.splice(entries_.end(), renewed);

  request.checkpoints = plan_snapshots(*history, reused, landmarks);
  request.on_checkpoint = request.on_last_state = [this, history](Sequence state) { save(history, std::move(state)); };
  request.on_token = [history, pass_on = std::move(request.on_token)](const Sampled& sampled) {
    history->tokens.push_back(sampled.token);
    return !pass_on || pass_on(sampled);
  };
  return reused;
}

std::vector<int> PromptCache::plan_snapshots(const History& history, int reused, std::span<const int> landmarks) const {
  const int length = history.prompt_length;
  if (!recurrent_) return {length};  // for requests that arrive before this one ends
  std::vector<int> places(landmarks.begin(), landmarks.end());
  const auto add_if_far_from_others = [&](int place, int distance) {
    const bool near =
        std::ranges::any_of(places, [&](int other) { return other <= place && place - other < distance; });
    if (!near && place - reused >= distance) places.push_back(place);
  };
  add_if_far_from_others(length - unsettled_end, min_gain);
  add_if_far_from_others(history.branch, min_gain);
  add_if_far_from_others(length - question_length, question_length);
  for (int place = long_stride; place < length; place += long_stride) add_if_far_from_others(place, question_length);
  std::ranges::sort(places);
  return places;
}

void PromptCache::save(const std::shared_ptr<const History>& history, Sequence state) {
  const int length = state.length();
  const size_t own_bytes = sizeof(Entry) + sizeof(int32_t) * history->tokens.capacity() + 32 * state.pages().size();
  const size_t alone = own_bytes + page_bytes_ * state.pages().size() + (recurrent_ ? recurrent_bytes_ : 0);
  if (length == 0 || alone > budget_ || is_stale(history->pocket)) return;
  compare(*history, length);
  const auto has_it = [&](const Entry& entry) { return entry.shared == length && entry.state.length() > length; };
  if (!recurrent_ && std::ranges::any_of(entries_, has_it)) return;
  drop_if([&](const Entry& entry) {
    return entry.shared >= entry.state.length() && (!recurrent_ || entry.state.length() == length);
  });
  count(entries_.emplace_back(Entry{history, std::move(state), own_bytes}), 1);
  drop_if([&](const Entry&) { return bytes_ > budget_ || entries_.size() > max_entries; });
}

void PromptCache::count(const Entry& entry, int change) {
  const auto count_state = [&](const State* state, size_t size) {
    const int users = users_[state] += change;
    if (users == (change > 0 ? 1 : 0)) bytes_ += change * size;
    if (users == 0) users_.erase(state);
  };
  for (const State* page : entry.state.pages()) count_state(page, page_bytes_);
  if (entry.state.recurrent()) count_state(entry.state.recurrent(), recurrent_bytes_);
  bytes_ += change * entry.own_bytes;
}

void PromptCache::drop_if(const std::function<bool(const Entry&)>& condition) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (!condition(*entry)) continue;
    count(*entry, -1);
    entries_.erase(entry);
  }
}

void PromptCache::drop_stale() {
  drop_if([&](const Entry& entry) { return is_stale(entry.history->pocket); });
}

void PromptCache::clear() {
  drop_if([](const Entry&) { return true; });
}

}  // namespace silt
