// The routes of lessons that need no connection: a file is read, shown, and only then taught.
#include <algorithm>
#include <set>

#include "learn/estimate.h"
#include "learn/write/reading.h"
#include "server/routes/errand.h"
#include "server/routes/teaching_routes.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t max_source_bytes = 1024;
constexpr size_t max_listed_skips = 1000;

JsonValue with_skipped(JsonValue details, const Document& document) {
  JsonValue skipped = JsonValue::array();
  for (const SkippedLine& each :
       std::span(document.skipped).first(std::min(document.skipped.size(), max_listed_skips))) {
    skipped.append(JsonValue::object({{"line", each.line}, {"text", printable(each.text)}, {"reason", each.reason}}));
  }
  details.set("skipped", std::move(skipped)).set("skipped_count", static_cast<int>(document.skipped.size()));
  return details;
}

JsonValue describe_reading(const Document& document, const PocketContents& pocket, const LessonEstimate& estimate) {
  std::set<std::pair<std::string, std::string>> known;
  for (const Fact& fact : pocket.facts()) known.emplace(fact.heading, fact.text);
  JsonValue passages = JsonValue::array();
  for (const Passage& passage : document.passages) {
    const std::string whole = fact_text(passage);
    passages.append(JsonValue::object({{"text", whole},
                                       {"heading", passage.heading},
                                       {"line", passage.line},
                                       {"known", known.contains({passage.heading, whole})}}));
  }
  JsonValue details =
      JsonValue::object({{"seconds", estimate.seconds}, {"preparation_seconds", estimate.preparation_seconds}});
  details.set("passages", std::move(passages));
  return with_skipped(std::move(details), document);
}

// The next passage quotes one that is left out, and loses that too.
Document without_passages(Document document, Fields& body, std::string_view key) {
  const JsonValue& numbers = body.any(key);
  const auto is_passage = [&](const JsonValue& number) {
    return number.is_integer() && number.number() >= 0 &&
           number.number() < static_cast<double>(document.passages.size());
  };
  if (!(numbers.is_null() || numbers.is(JsonValue::Kind::array)) || !std::ranges::all_of(numbers.items(), is_passage)) {
    body.refuse(key, "must list passages by their places, from 0");
  }
  for (const JsonValue& number : numbers.items()) {
    const auto at = static_cast<size_t>(number.number());
    document.passages[at].text.clear();
    if (at + 1 < document.passages.size()) document.passages[at + 1].before.clear();
  }
  std::erase_if(document.passages, [](const Passage& passage) { return passage.text.empty(); });
  if (document.passages.empty()) fail("no passage is left to teach");
  return document;
}

std::shared_ptr<Journal> unfollowed_journal() {
  auto journal = std::make_shared<Journal>();
  journal->abandon();
  return journal;
}

}  // namespace

JsonValue TeachingRoutes::describe_outcome(const LessonOutcome& outcome, const Document& document) {
  std::map<std::string_view, JsonValue> lists;
  for (const char* name : {"learned", "missed", "outdated", "departed"}) lists[name] = JsonValue::array();
  for (const Verdict& verdict : outcome.verdicts) {
    if (verdict.learned) lists["learned"].append(verdict.fact.id);
    if (!verdict.learned)
      lists["missed"].append(JsonValue::object({{"text", verdict.fact.text}, {"reason", verdict.reason}}));
  }
  std::set<std::string> departed;
  for (const Fact& fact : outcome.departed) departed.insert(fact.id);
  for (const Fact& fact : outcome.replaced ? std::vector<Fact>() : outcome.stale()) {
    lists[departed.contains(fact.id) ? "departed" : "outdated"].append(fact.id);
  }
  JsonValue details = JsonValue::object();
  for (auto& [name, list] : lists) details.set(name, std::move(list));
  return with_skipped(std::move(details), document);
}

HttpResponse TeachingRoutes::read_lesson(const HttpRequest& request) {
  const std::string source = request.query.contains("source") ? request.query.at("source") : "";
  if (source.size() > max_source_bytes || valid_utf8_size(source) < source.size()) {
    fail("'source' must be a file's name in UTF-8, of {} bytes at most", max_source_bytes);
  }
  const std::string content = request.read_body();
  const auto document =
      std::make_shared<const Document>(source.empty() ? read_typed_text(content) : parse_document(source, content));
  const Target target = find_target(request);
  const auto pocket = std::make_shared<const PocketContents>(target.pocket->outline());
  if (!document->passages.empty() || source.empty()) check_room(*pocket, *document);
  const auto estimate = run_errand<LessonEstimate>(target.model->worker(), request, [target, pocket, document] {
    Engine& engine = target.model->assistant().engine();
    if (document->passages.empty()) return LessonEstimate();
    return estimate_lesson(engine.backend(), engine.model(), *pocket, *document);
  });
  const PostedLesson lesson{.source = source,
                            .document = document,
                            .details = std::make_shared<JsonValue>(describe_reading(*document, *pocket, estimate))};
  board_.post(target.board_name, lesson);
  return find_lesson(request, lesson.id);
}

HttpResponse TeachingRoutes::start_lesson(const HttpRequest& request, const std::string& id) {
  const JsonValue json = JsonValue::parse(request.read_body(), "the body");
  Fields body(json, "");
  PostedLesson lesson = board_.find(board_name(request), id);
  if (!lesson.document) throw HttpError(409, "the lesson cannot be started again");
  lesson.document = std::make_shared<Document>(without_passages(*lesson.document, body, "leave_out"));
  body.refuse_unread();
  lesson.journal = unfollowed_journal();
  lesson.details.reset();
  post(find_target(request), lesson, [document = lesson.document](Learner& learner, Journal&) {
    return describe_outcome(learner.teach(*document), *document);
  });
  return {.body = JsonValue::object({{"id", id}}).dump()};
}

HttpResponse TeachingRoutes::carry(const HttpRequest& request) {
  const PostedLesson lesson{.kind = PostedLesson::Kind::carry, .journal = unfollowed_journal()};
  post(find_target(request), lesson,
       [](Learner& learner, Journal&) { return describe_outcome({.verdicts = learner.carry()}, {}); });
  return {.body = JsonValue::object({{"id", lesson.id}}).dump()};
}

HttpResponse TeachingRoutes::list_lessons(const HttpRequest& request) {
  const Offer offer = models_.find(request, {}, Models::Pocket::may_be_new);
  const bool is_loaded = std::ranges::count(models_.pool().loaded(), offer.card, &ModelPool::Status::card) > 0;
  return {.body = board_.list(board_name(request)).set("loaded", is_loaded).dump(), .is_routine = true};
}

HttpResponse TeachingRoutes::find_lesson(const HttpRequest& request, const std::string& id) {
  return {.body = board_.describe(board_name(request), id).dump()};
}

HttpResponse TeachingRoutes::cancel_lesson(const HttpRequest& request, const std::string& id) {
  const PostedLesson lesson = board_.find(board_name(request), id);
  if (lesson.kind == PostedLesson::Kind::forget) throw HttpError(409, "forgetting cannot be cancelled");
  if (lesson.journal) lesson.journal->cancel();
  return {.body = JsonValue::object({{"id", id}}).dump()};
}

HttpResponse TeachingRoutes::dismiss_lesson(const HttpRequest& request, const std::string& id) {
  board_.dismiss(board_name(request), id);
  return {.body = JsonValue::object({{"id", id}, {"deleted", true}}).dump()};
}

}  // namespace silt
