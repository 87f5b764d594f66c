// Each pocket's lessons, from the reading of a file until someone dismisses the outcome. They outlive the connection
// that asked for them, but not the server.
#pragma once

#include <list>
#include <map>

#include "document/document.h"
#include "server/routes/journal.h"
#include "server/routes/reply_writer.h"

namespace silt {

struct PostedLesson {
  enum class Kind : uint8_t { teach, carry, forget };

  Kind kind = Kind::teach;
  std::string source;
  std::shared_ptr<const Document> document;  // until it is done, so that one that fails can be started again
  std::shared_ptr<Journal> journal;          // none before it is started
  // What was read, and then the outcome. That names facts by their ids, so nothing stays of one that is forgotten.
  std::shared_ptr<const JsonValue> details;
  std::string id = random_id("lesson_");

  bool is_active() const { return journal && journal->status().is_active(); }
};

// Safe to use from several threads. A pocket is named by any text that no other has. An unknown id is an HttpError.
class LessonBoard {
 public:
  static constexpr size_t max_lessons = 64;  // of one pocket
  static constexpr size_t max_passages = 200'000;

  // Adds it, or replaces the one with its id, which must not be active. Nothing changes if `submit` throws. Past the
  // limits, the oldest of those that are not active make way, finished ones first.
  void post(const std::string& pocket, PostedLesson lesson, const std::function<void()>& submit = [] {});

  PostedLesson find(const std::string& pocket, const std::string& id);
  JsonValue describe(const std::string& pocket, const std::string& id);  // with its details
  JsonValue list(const std::string& pocket);

  // For a job that has ended. Without an outcome it has failed, and with a null one it leaves nothing to show.
  void conclude(const std::string& pocket, const std::string& id, std::optional<JsonValue> outcome);

  void dismiss(const std::string& pocket, const std::string& id);

 private:
  struct Entry {
    std::string pocket;
    PostedLesson lesson;
  };

  std::list<Entry>::iterator locate(const std::string& pocket, const std::string& id);
  void make_room(const std::string& pocket, size_t passages);

  std::mutex mutex_;
  std::list<Entry> entries_;                  // the oldest first
  std::map<std::string, int64_t> revisions_;  // by pocket: how many jobs have ended
};

}  // namespace silt
