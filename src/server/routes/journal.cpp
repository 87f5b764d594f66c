#include "server/routes/journal.h"

#include "server/http/http.h"

namespace silt {
namespace {

constexpr auto min_between_reports = std::chrono::milliseconds(100);
constexpr auto max_between_reports = std::chrono::seconds(2);

int status_of(const std::exception& error) {
  if (const auto* known = dynamic_cast<const HttpError*>(&error)) return known->status;
  const auto is_caused_by = [&](int code) {
    return std::string_view(error.what()).ends_with(std::generic_category().message(code));
  };
  if (is_caused_by(ENOSPC) || is_caused_by(EDQUOT) || is_caused_by(EFBIG)) return 507;
  return dynamic_cast<const Error*>(&error) ? 400 : 500;
}

}  // namespace

void Journal::check_wanted() const {
  if (is_cancelled_) throw HttpError(499, "the lesson was cancelled");
}

void Journal::begin() {
  const std::lock_guard lock(mutex_);
  check_wanted();
  status_ = {Status::State::running, "starting"};
}

void Journal::tell(std::string name, JsonValue data) {
  if (!events_.abandoned) events_.post({std::move(name), std::move(data)});
}

void Journal::tell_found(const Fact& fact) {
  tell("fact", JsonValue::object({{"id", fact.id}, {"text", fact.text}}));
  unstarted_.push_back(fact.id);
}

// Facts train together, so the progress is that of all, under the id of the first.
void Journal::tell_progress(std::string_view phase, int at, int of) {
  check_wanted();
  if (!unstarted_.empty()) current_ = unstarted_.front();
  for (const std::string& id : std::exchange(unstarted_, {})) tell("learning", JsonValue::object({{"id", id}}));
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  if (phase == status_.phase && now - told_ < min_between_reports) return;
  status_ = {Status::State::running, std::string(phase), at, of};
  told_ = now;
  tell("progress", JsonValue::object({{"id", current_}, {"phase", phase}, {"at", at}, {"of", of}}));
}

void Journal::tell_failure(const std::exception& error) {
  const std::lock_guard lock(mutex_);
  status_ = {.state = is_cancelled_ ? Status::State::cancelled : Status::State::failed, .message = error.what()};
  tell("failed", JsonValue::object({{"message", error.what()}, {"status", status_of(error)}}));
  tell("", {});
}

void Journal::finish() {
  const std::lock_guard lock(mutex_);
  status_ = {Status::State::done};
  tell("", {});
}

Journal::Status Journal::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Journal::cancel() {
  const std::lock_guard lock(mutex_);
  is_cancelled_ = true;
  if (status_.state == Status::State::waiting) status_.state = Status::State::cancelled;
}

void Journal::follow(const std::function<bool(const std::string&, const JsonValue&)>& on_event,
                     const std::function<bool()>& is_connected) {
  JsonValue progress = JsonValue::object({{"id", {}}, {"phase", "waiting"}, {"at", 0}, {"of", 1}});
  auto reported = std::chrono::steady_clock::now();
  while (is_connected()) {
    std::vector<Event> events = events_.collect();
    const auto now = std::chrono::steady_clock::now();
    if (events.empty() && now - reported > max_between_reports) events.push_back({"progress", progress});
    for (const auto& [name, data] : events) {
      if (name.empty() || !on_event(name, data)) return;
      if (name != "progress") continue;
      progress = data;
      reported = now;
    }
  }
}

}  // namespace silt
