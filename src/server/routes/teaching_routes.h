// The routes that teach, list, pin and forget facts.
#pragma once

#include "learn/learner.h"
#include "server/models/models.h"
#include "server/routes/lesson_board.h"

namespace silt {

// Its text, and where and when it was taught.
JsonValue describe_fact(const Fact& fact);

// Safe to use from several threads. The server must use pockets.
class TeachingRoutes {
 public:
  explicit TeachingRoutes(Models& models) : models_(models) {}

  // Hanging up cancels this lesson.
  HttpResponse learn(const HttpRequest& request);

  HttpResponse graph(const HttpRequest& request);
  HttpResponse forget(const HttpRequest& request, std::vector<std::string> ids, const JsonValue& body = {});
  HttpResponse forget_listed(const HttpRequest& request);
  HttpResponse pin(const HttpRequest& request, const std::string& id);

  // Lessons that need no connection, in lesson_routes.cpp.
  HttpResponse read_lesson(const HttpRequest& request);
  HttpResponse start_lesson(const HttpRequest& request, const std::string& id);
  HttpResponse carry(const HttpRequest& request);
  HttpResponse list_lessons(const HttpRequest& request);
  HttpResponse find_lesson(const HttpRequest& request, const std::string& id);
  HttpResponse cancel_lesson(const HttpRequest& request, const std::string& id);
  HttpResponse dismiss_lesson(const HttpRequest& request, const std::string& id);

 private:
  using Work = std::function<JsonValue(Learner&, Journal&)>;  // returns the outcome for the board

  struct Target : ChatTarget {
    std::string board_name;
  };

  std::string board_name(const HttpRequest& request, const JsonValue& body = {});
  Target find_target(const HttpRequest& request, const JsonValue& body = {});
  void submit(const Target& target, const PostedLesson& lesson, Work work);
  void post(const Target& target, const PostedLesson& lesson, Work work);
  static JsonValue describe_outcome(const LessonOutcome& outcome, const Document& document);

  Models& models_;
  LessonBoard board_;
};

}  // namespace silt
