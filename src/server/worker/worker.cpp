#include "server/worker/worker.h"

#include <algorithm>

#include "server/http/http.h"

namespace silt {
namespace {

// While both have work, replies keep 78% of the engine and a lesson takes 4.5 times as long.
constexpr double reply_time_per_lesson_time = 3.5;

constexpr const char* closing = "the server is shutting down";

}  // namespace

Worker::Worker(Engine& engine, Capacities capacities, PocketShelf& pockets, Metrics& metrics, Note note)
    : engine_(engine),
      capacities_(capacities),
      pockets_(pockets),
      metrics_(metrics),
      note_(std::move(note)),
      cache_(engine, capacities.cache_bytes, [&pockets](const PocketView& view) { return pockets.is_current(view); }) {
  engine.reserve_outputs(capacities.slots);
  if (capacities.slots > engine.capacity().outputs) {
    fail("this device decodes at most {} replies together; lower --parallel", engine.capacity().outputs);
  }
  reset_scheduler();
  scheduler_->add({.prompt = {0}, .max_tokens = 2});  // compiles the program, which no client should wait for
  scheduler_->run();
}

Worker::~Worker() {
  cache_bytes_ = 0;
  report();
}

// Under the mutex.
void Worker::report() {
  const std::array<int64_t, 3> now{slots_taken_, std::ssize(waiting_), cache_bytes_};
  metrics_.running += now[0] - reported_[0];
  metrics_.waiting += now[1] - reported_[1];
  metrics_.cache_bytes += now[2] - reported_[2];
  reported_ = now;
}

void Worker::reset_scheduler() {
  scheduler_.emplace(engine_);
  scheduler_->keep_steps_short();
}

void Worker::submit(std::unique_ptr<Generation> generation, std::shared_ptr<PocketWatch> pocket, int key) {
  const std::lock_guard lock(mutex_);
  if (deadline_) throw HttpError(503, closing);
  if (slots_taken_ + std::ssize(waiting_) >= capacities_.slots + capacities_.queue) {
    throw HttpError(503, "the server is busy and its queue is full; try again");
  }
  waiting_.push_back({std::move(generation), std::move(pocket), key});
  report();
  changed_.notify_one();
}

void Worker::submit(PocketJob lesson) {
  const std::lock_guard lock(mutex_);
  if (deadline_) throw HttpError(503, closing);
  if (lessons_.size() == max_waiting_lessons) throw HttpError(503, "too many lessons are waiting; try again");
  lessons_.push_back(std::move(lesson));
  changed_.notify_one();
}

void Worker::submit_errand(Errand errand) {
  const std::lock_guard lock(mutex_);
  if (deadline_) throw HttpError(503, closing);
  errands_.push_back(std::move(errand));
  changed_.notify_one();
}

void Worker::close(std::chrono::seconds patience) {
  const std::lock_guard lock(mutex_);
  deadline_ = Clock::now() + patience;
  changed_.notify_one();
}

bool Worker::is_out_of_time() const {
  const std::lock_guard lock(mutex_);
  return deadline_ && Clock::now() >= *deadline_;
}

void Worker::run() {
  while (true) {
    const bool busy = step();
    std::unique_lock lock(mutex_);
    const auto has_short_work = [&] { return !waiting_.empty() || !errands_.empty(); };
    if (!busy) changed_.wait(lock, [&] { return deadline_ || has_short_work() || !lessons_.empty(); });
    if (lessons_.empty()) {
      if (!busy && !has_short_work()) return;
      continue;
    }
    const PocketJob lesson = std::move(lessons_.front());
    lessons_.pop_front();
    lock.unlock();

    Clock::time_point resumed = Clock::now();
    lesson([&](std::string_view, int, int) {
      if (is_out_of_time()) throw HttpError(503, closing);
      give_way(Clock::now() - resumed);
      resumed = Clock::now();
    });
    engine_.publish({});  // what the lesson published belongs to one pocket, and replies bring their own
  }
}

void Worker::give_way(Clock::duration lesson_time) {
  owed_ += std::chrono::duration_cast<Clock::duration>(lesson_time * reply_time_per_lesson_time);
  while (owed_ > Clock::duration::zero()) {
    const Clock::time_point start = Clock::now();
    owed_ = step() ? owed_ - (Clock::now() - start) : Clock::duration::zero();
  }
}

// Runs one batch. Returns false if there was nothing to do.
bool Worker::step() {
  bool busy = true;
  const int64_t encoded_before = engine_.images().encoded_tiles();
  try {
    admit();
    busy = scheduler_->step();
  } catch (const std::exception& error) {  // most likely the memory has run out
    note_(text("the running replies failed: {}", error.what()));
    abort_all(500, error.what());
  }
  if (busy && is_out_of_time()) abort_all(503, closing);
  if (std::ranges::any_of(running_, &Generation::met_bad_numbers)) cache_.clear();
  std::erase_if(running_, [](const auto& generation) { return generation->has_ended(); });
  busy |= run_errand();
  metrics_.encoded_tiles += engine_.images().encoded_tiles() - encoded_before;
  const std::lock_guard lock(mutex_);
  slots_taken_ = static_cast<int>(running_.size());
  cache_bytes_ = static_cast<int64_t>(cache_.bytes());
  report();
  return busy;
}

// Returns false if there was none.
bool Worker::run_errand() {
  std::unique_lock lock(mutex_);
  if (errands_.empty()) return false;
  Errand errand = std::move(errands_.front());
  errands_.pop_front();
  lock.unlock();
  if (is_out_of_time() || !errand()) return true;
  lock.lock();
  errands_.push_front(std::move(errand));
  return true;
}

void Worker::admit() {
  std::vector<Waiting> admitted;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(waiting_, [](const Waiting& each) { return !each.generation->is_wanted(); });
    for (; !waiting_.empty() && slots_taken_ < capacities_.slots; waiting_.pop_front(), ++slots_taken_) {
      admitted.push_back(std::move(waiting_.front()));
    }
    report();
  }
  if (pockets_.collect()) cache_.drop_stale();
  for (auto& [generation, pocket, key] : admitted) {
    try {
      Request request = generation->request(generation->uses_pocket() ? pockets_.view(*pocket) : PocketView());
      generation->begin(generation->uses_cache() ? cache_.attach(request, generation->landmarks(), key) : 0);
      scheduler_->add(std::move(request));
    } catch (const std::exception& error) {  // a pocket that finds no memory fails its own replies alone
      generation->abort(500, error.what());
    }
    running_.push_back(std::move(generation));
  }
}

void Worker::abort_all(int status, const std::string& message) {
  reset_scheduler();
  cache_.clear();
  for (const auto& generation : running_) generation->abort(status, message);
}

}  // namespace silt
