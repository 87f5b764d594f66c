#include "server/models/model_pool.h"

#include <algorithm>

#include "server/http/http.h"

namespace silt {
namespace {

constexpr const char* pool_closing = "the server is shutting down";

}  // namespace

KeepAlive ModelPool::Slot::time_left() const {
  if (keep_alive < KeepAlive::zero() || users > 0) return keep_alive;
  return std::max<KeepAlive>(keep_alive - (Clock::now() - used), KeepAlive::zero());
}

ModelPool::~ModelPool() {
  close(std::chrono::seconds(0));
  slots_.clear();  // which joins the threads while the mutex is still there
}

// The model's thread.
void ModelPool::live(Slot& slot) {
  std::unique_ptr<LoadedModel> model;
  std::exception_ptr failure;
  try {
    model = load_model(*slot.card, settings_, metrics_, note_);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  const auto enter = [&](Slot::Phase phase) {
    Lock lock(mutex_);
    slot.phase = phase;
    changed_.notify_all();
    return lock;
  };
  if (model) {
    ++metrics_.model_loads;
    {
      const Lock lock = enter(Slot::Phase::ready);
      slot.model = model.get();
      if (patience_) model->close(*patience_);
    }
    model->run();
    {
      Lock lock = enter(Slot::Phase::ended);
      changed_.wait(lock, [&] { return slot.users == 0; });
    }
    model.reset();
  }
  const Lock lock = enter(Slot::Phase::gone);
  slot.failure = failure;
}

// The caller has counted the user.
std::shared_ptr<LoadedModel> ModelPool::lend(Slot& slot, bool counts_as_use) {
  return {slot.model, [this, &slot, counts_as_use](LoadedModel*) {
            const Lock lock(mutex_);
            --slot.users;
            if (counts_as_use) slot.used = Clock::now();
            changed_.notify_all();
          }};
}

void ModelPool::wait_a_moment(Lock& lock, const std::function<bool()>& is_wanted) {
  changed_.wait_for(lock, std::chrono::milliseconds(50));
  if (patience_) throw HttpError(503, pool_closing);
  if (!is_wanted()) throw HttpError(499, "the client closed the connection");
}

std::shared_ptr<LoadedModel> ModelPool::acquire(const std::shared_ptr<const ModelCard>& card, KeepAlive keep_alive,
                                                const std::function<bool()>& is_wanted) {
  Lock lock(mutex_);
  if (patience_) throw HttpError(503, pool_closing);
  const auto is_usable = [&](const Slot& each) {
    return each.card == card && each.phase <= Slot::Phase::ready && !each.is_leaving;
  };
  // One load at a time, so that each sees what memory the last one left.
  while (std::ranges::none_of(slots_, is_usable)) {
    if (is_making_room_ || std::ranges::count(slots_, Slot::Phase::loading, &Slot::phase) > 0) {
      wait_a_moment(lock, is_wanted);
      continue;
    }
    make_room(lock, *card, is_wanted);
    Slot& slot = slots_.emplace_back(Slot{card});
    try {
      slot.thread = std::jthread([this, &slot] { live(slot); });
    } catch (const std::system_error&) {
      slots_.pop_back();
      throw;
    }
  }
  Slot& slot = *std::ranges::find_if(slots_, is_usable);
  ++slot.users;
  slot.keep_alive = keep_alive;
  changed_.wait(lock, [&] { return slot.phase != Slot::Phase::loading; });
  if (!slot.failure) return lend(slot, true);
  --slot.users;
  changed_.notify_all();
  std::rethrow_exception(slot.failure);
}

// Evicts idle models first. A busy one gets no new requests, or it could keep the others out for ever.
void ModelPool::make_room(Lock& lock, const ModelCard& card, const std::function<bool()>& is_wanted) {
  is_making_room_ = true;
  std::shared_ptr<const ModelCard> victim;
  const auto is_going = [](const Slot& slot) {
    return slot.phase != Slot::Phase::gone && (slot.is_leaving || slot.phase != Slot::Phase::ready);
  };
  const auto is_victim = [&](const Slot& slot) { return slot.card == victim && slot.phase != Slot::Phase::gone; };
  for (Slot& slot : slots_) slot.is_leaving |= slot.card->installed.name == card.installed.name;  // an older version
  try {
    for (sweep(); !has_room(lock, card);) {
      const auto rank = [&](const Slot& slot) {
        return std::tuple(slot.phase == Slot::Phase::gone, slot.users > 0, !is_going(slot), slot.used);
      };
      const auto slot = std::ranges::min_element(slots_, {}, rank);
      if (slot == slots_.end()) break;
      slot->is_leaving = true;
      victim = slot->card;
      for (sweep(); std::ranges::any_of(slots_, is_victim); sweep()) wait_a_moment(lock, is_wanted);
    }
    if (patience_) throw HttpError(503, pool_closing);
  } catch (const std::exception&) {
    for (Slot& slot : slots_) slot.is_leaving &= !is_victim(slot);
    is_making_room_ = false;
    throw;
  }
  is_making_room_ = false;
}

// A model that does not fit even alone is left to its loader, which may find another device.
bool ModelPool::has_room(Lock& lock, const ModelCard& card) {
  const auto count = std::ranges::count_if(slots_, [](const Slot& slot) { return slot.phase != Slot::Phase::gone; });
  if (count == 0 || count >= settings_.max_loaded) return count == 0;
  lock.unlock();
  const bool fits = fits_in_memory(card, settings_);
  lock.lock();
  return fits;
}

void ModelPool::sweep() {
  for (Slot& slot : slots_) {
    if (slot.phase != Slot::Phase::ready || slot.users > 0 || patience_) continue;
    if (!slot.is_leaving && slot.time_left() != KeepAlive::zero()) continue;
    note_(text("unloading {}", slot.card->installed.name));
    slot.phase = Slot::Phase::closed;
    slot.model->close(std::chrono::seconds(0));
  }
  slots_.remove_if([](const Slot& slot) { return slot.phase == Slot::Phase::gone && slot.users == 0; });
}

void ModelPool::unload(const std::string& name) {
  Lock lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.card->installed.name == name) slot.keep_alive = KeepAlive::zero();
  }
  sweep();
  const auto is_unloading = [&](const Slot& slot) {
    return slot.card->installed.name == name && (slot.phase == Slot::Phase::closed || slot.phase == Slot::Phase::ended);
  };
  changed_.wait(lock, [&] { return patience_ || std::ranges::none_of(slots_, is_unloading); });
}

std::vector<ModelPool::Status> ModelPool::loaded() {
  std::vector<Status> all;
  const Lock lock(mutex_);
  sweep();
  for (Slot& slot : slots_) {
    if (slot.phase != Slot::Phase::ready) continue;
    const KeepAlive time_left = slot.time_left();
    ++slot.users;
    all.push_back({slot.card, lend(slot, false), time_left});
  }
  return all;
}

void ModelPool::close(std::chrono::seconds patience) {
  const Lock lock(mutex_);
  patience_ = patience;
  for (const Slot& slot : slots_) {
    if (slot.phase == Slot::Phase::ready) slot.model->close(patience);
  }
  changed_.notify_all();
}

bool ModelPool::is_closing() const {
  const Lock lock(mutex_);
  return patience_.has_value();
}

void ModelPool::run() {
  Lock lock(mutex_);
  const auto has_ended = [](const Slot& slot) { return slot.phase >= Slot::Phase::ended; };
  for (sweep(); !patience_ || !std::ranges::all_of(slots_, has_ended); sweep()) {
    KeepAlive next = std::chrono::hours(1);
    for (const Slot& slot : slots_) {
      const bool is_idle = slot.phase == Slot::Phase::ready && slot.users == 0 && !patience_;
      if (is_idle && slot.keep_alive >= KeepAlive::zero()) next = std::min(next, slot.time_left());
    }
    changed_.wait_for(lock, next);
  }
}

}  // namespace silt
