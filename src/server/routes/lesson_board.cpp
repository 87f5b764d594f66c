#include "server/routes/lesson_board.h"

#include <algorithm>
#include <array>

#include "server/http/http.h"

namespace silt {
namespace {

// What its memory grows with. An outcome's lists are as long as its document's were.
size_t weight_of(const PostedLesson& lesson) {
  if (lesson.document) return lesson.document->passages.size() + lesson.document->skipped.size();
  size_t entries = 1;
  if (!lesson.details) return entries;
  for (const JsonValue::Member& member : lesson.details->members()) entries += member.value.items().size();
  return entries;
}

// Everything was learned, and there is nothing to decide.
bool was_uneventful(const PostedLesson& lesson) {
  if (!lesson.journal || lesson.journal->status().state != Journal::Status::State::done) return false;
  return std::ranges::all_of(lesson.details->members(), [](const JsonValue::Member& list) {
    return list.key == "learned" || list.value.items().empty();
  });
}

JsonValue summary_of(const PostedLesson& lesson) {
  constexpr auto kinds = std::to_array<std::string_view>({"teach", "carry", "forget"});
  constexpr auto states = std::to_array<std::string_view>({"waiting", "running", "done", "failed", "cancelled"});
  const auto& [kind, source, document, journal, details, id] = lesson;
  const Journal::Status status = journal ? journal->status() : Journal::Status();
  const bool is_typed = document && source.empty() && !document->passages.empty();
  return JsonValue::object({{"id", id},
                            {"kind", kinds[static_cast<size_t>(kind)]},
                            {"source", source},
                            {"opening", is_typed ? document->passages.front().text : ""},
                            {"state", journal ? states[static_cast<size_t>(status.state)] : "read"},
                            {"can_start", document && !(journal && status.is_active())},
                            {"phase", status.phase},
                            {"at", status.at},
                            {"of", status.of},
                            {"message", status.message}});
}

}  // namespace

std::list<LessonBoard::Entry>::iterator LessonBoard::locate(const std::string& pocket, const std::string& id) {
  const auto is_it = [&](const Entry& entry) { return entry.lesson.id == id && entry.pocket == pocket; };
  const auto found = std::ranges::find_if(entries_, is_it);
  if (found == entries_.end()) throw HttpError(404, text("there is no lesson with the id '{}'", printable(id)));
  return found;
}

void LessonBoard::make_room(const std::string& pocket, size_t passages) {
  entries_.remove_if([&](const Entry& entry) { return entry.pocket == pocket && was_uneventful(entry.lesson); });
  size_t own = std::ranges::count(entries_, pocket, &Entry::pocket);
  for (const Entry& entry : entries_) passages += weight_of(entry.lesson);
  for (const bool spares_unstarted : {true, false}) {
    entries_.remove_if([&](const Entry& entry) {
      const bool is_own = entry.pocket == pocket;
      if (passages <= max_passages && (!is_own || own < max_lessons)) return false;
      if (entry.lesson.is_active() || (spares_unstarted && !entry.lesson.journal)) return false;
      passages -= weight_of(entry.lesson);
      own -= is_own ? 1 : 0;
      return true;
    });
  }
}

void LessonBoard::post(const std::string& pocket, PostedLesson lesson, const std::function<void()>& submit) {
  const std::lock_guard lock(mutex_);
  const auto old = std::ranges::find(entries_, lesson.id, [](const Entry& each) { return each.lesson.id; });
  if (old != entries_.end() && old->lesson.is_active()) throw HttpError(409, "the lesson has been started already");
  submit();
  if (old != entries_.end()) {
    old->lesson = std::move(lesson);
    return;
  }
  make_room(pocket, weight_of(lesson));
  entries_.push_back({pocket, std::move(lesson)});
}

JsonValue LessonBoard::describe(const std::string& pocket, const std::string& id) {
  std::unique_lock lock(mutex_);
  const PostedLesson lesson = locate(pocket, id)->lesson;
  JsonValue summary = summary_of(lesson);
  lock.unlock();
  if (lesson.details) summary.set("details", *lesson.details);
  return summary;
}

PostedLesson LessonBoard::find(const std::string& pocket, const std::string& id) {
  const std::lock_guard lock(mutex_);
  return locate(pocket, id)->lesson;
}

JsonValue LessonBoard::list(const std::string& pocket) {
  const std::lock_guard lock(mutex_);
  JsonValue lessons = JsonValue::array();
  for (const auto& [owner, lesson] : entries_) {
    if (owner == pocket) lessons.append(summary_of(lesson));
  }
  const int64_t revision = revisions_.contains(pocket) ? revisions_.at(pocket) : 0;
  return JsonValue::object({{"revision", revision}, {"lessons", std::move(lessons)}});
}

void LessonBoard::conclude(const std::string& pocket, const std::string& id, std::optional<JsonValue> outcome) {
  const std::lock_guard lock(mutex_);
  ++revisions_[pocket];
  const auto entry = std::ranges::find(entries_, id, [](const Entry& each) { return each.lesson.id; });
  if (entry == entries_.end() || !outcome) return;
  if (outcome->is_null()) {
    entries_.erase(entry);
    return;
  }
  entry->lesson.document.reset();
  entry->lesson.details = std::make_shared<JsonValue>(std::move(*outcome));
}

void LessonBoard::dismiss(const std::string& pocket, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto entry = locate(pocket, id);
  if (entry->lesson.is_active()) throw HttpError(409, "the lesson is under way; cancel it first");
  entries_.erase(entry);
}

}  // namespace silt
