// What the engine's thread tells of one change to a pocket: events for the connection that asked for it, if that still
// listens, and its present state for any other.
#pragma once

#include <chrono>
#include <functional>

#include "formats/json_value.h"
#include "pocket/fact.h"
#include "server/worker/mailbox.h"

namespace silt {

class Journal {
 public:
  struct Status {
    enum class State : uint8_t { waiting, running, done, failed, cancelled };

    State state = State::waiting;
    std::string phase;
    int at = 0;
    int of = 1;
    std::string message;  // of a failure

    bool is_active() const { return state == State::waiting || state == State::running; }
  };

  // For the engine's thread. begin() and tell_progress() fail once it has been cancelled.
  void begin();
  void tell(std::string name, JsonValue data);
  void tell_found(const Fact& fact);
  void tell_progress(std::string_view phase, int at, int of);
  void tell_failure(const std::exception& error);
  void finish();

  // For any thread.
  Status status() const;
  void cancel();
  void abandon() { events_.abandoned = true; }  // nobody will follow it

  // For the connection's thread. Passes on the events until the last, or until `on_event` or `is_connected` says no.
  void follow(const std::function<bool(const std::string&, const JsonValue&)>& on_event,
              const std::function<bool()>& is_connected);

 private:
  struct Event {
    std::string name;  // empty after the last
    JsonValue data;
  };

  void check_wanted() const;

  Mailbox<Event> events_;
  std::vector<std::string> unstarted_;
  JsonValue current_;
  std::chrono::steady_clock::time_point told_;
  std::atomic<bool> is_cancelled_ = false;

  mutable std::mutex mutex_;
  Status status_;
};

}  // namespace silt
