#include "server/routes/teaching_routes.h"

#include <algorithm>

#include "learn/copies.h"
#include "server/routes/reply_writer.h"
#include "text/characters.h"

namespace silt {
namespace {

using Json = JsonValue;

constexpr size_t max_questions = 64;

// A source that is named as a file of rows or of markup is read as one. Its name is a label, and no path is opened.
Document read_input(const std::string& content, const std::string& source) {
  if (trim(content).empty()) fail("'text' is empty");
  const std::string ending = ascii_lower(Path(source).extension().string());
  const bool has_rows = ending == ".csv" || ending == ".tsv" || ending == ".jsonl";
  if (!has_rows && content.size() > max_prose_bytes) {
    throw HttpError(413, text("'text' is longer than {}; split it up", human_bytes(max_prose_bytes)));
  }
  const bool has_markup = ending == ".md" || ending == ".html";
  Document document = has_rows || has_markup ? parse_document(source, content) : read_typed_text(content);
  for (Passage& passage : document.passages) passage.source = source;
  // A label such as "chat" may stand for many texts, so only a file's name says that this is all there is of it.
  document.sources.assign(has_rows || has_markup || ending == ".txt" ? 1 : 0, source);
  return document;
}

JsonValue ids_of(std::span<const Fact> facts, bool with_pinned = true) {
  JsonValue ids = JsonValue::array();
  for (const Fact& fact : facts) {
    if (with_pinned || !fact.pinned) ids.append(fact.id);
  }
  return ids;
}

struct ListedFact {
  Fact fact;
  bool is_waiting;
};

// With those that wait to be carried over, in its own file or in that of other weights.
std::vector<ListedFact> list_pocket(const ChatTarget& target) {
  const PocketContents pocket = target.pocket->outline();
  std::vector<ListedFact> facts;
  for (Fact& fact : pocket.facts()) facts.push_back({std::move(fact), false});
  for (Fact& fact : waiting_facts(pocket, *target.pocket->path(), target.model->assistant().engine().model())) {
    facts.push_back({std::move(fact), true});
  }
  return facts;
}

std::vector<ListedFact> find_listed(const ChatTarget& target, const std::vector<std::string>& ids) {
  const std::vector<ListedFact> known = list_pocket(target);
  std::map<std::string_view, const ListedFact*> by_id;
  for (const ListedFact& listed : known) by_id[listed.fact.id] = &listed;
  std::vector<ListedFact> facts;
  for (const std::string& id : ids) {
    if (!by_id.contains(id)) throw HttpError(404, text("there is no fact with the id '{}'", printable(id)));
    facts.push_back(*by_id[id]);
  }
  return facts;
}

HttpResponse stream_journal(const HttpRequest& request, const std::shared_ptr<Journal>& journal,
                            bool ends_with_client) {
  const auto remark = std::make_shared<std::string>();
  const auto write = [journal, remark, is_connected = request.is_connected](const Send& send) {
    const auto pass_on = [&](const std::string& name, const Json& data) {
      if (name == "failed") *remark = " failed";
      return send(event(name, data));
    };
    journal->follow(pass_on, is_connected);
    send(last_event);
  };
  const auto leave = [journal, ends_with_client] {
    journal->abandon();
    if (ends_with_client) journal->cancel();
  };
  return {.content_type = "text/event-stream", .stream = write, .remark = remark, .on_sent = leave};
}

}  // namespace

JsonValue describe_fact(const Fact& fact) {
  const Origin origin = fact.origins.empty() ? Origin() : fact.origins.front();
  return Json::object({{"id", fact.id},
                       {"text", fact.text},
                       {"heading", fact.heading},
                       {"source", origin.source},
                       {"line", origin.line},
                       {"date", fact.date}});
}

// It loads no model. The pocket's name comes first, since that holds no space.
std::string TeachingRoutes::board_name(const HttpRequest& request, const JsonValue& body) {
  const Offer offer = models_.find(request, body, Models::Pocket::may_be_new);
  return offer.pocket_name + " " + offer.card->installed.name;
}

TeachingRoutes::Target TeachingRoutes::find_target(const HttpRequest& request, const JsonValue& body) {
  return {models_.acquire_chat(request, body, Models::Pocket::may_be_new), board_name(request, body)};
}

void TeachingRoutes::submit(const Target& target, const PostedLesson& lesson, Work work) {
  target.model->worker().submit(
      [this, target, id = lesson.id, journal = lesson.journal, work = std::move(work)](const Progress& give_way) {
        const auto progress = [&](std::string_view phase, int at, int of) {
          journal->tell_progress(phase, at, of);
          give_way(phase, at, of);
        };
        try {
          journal->begin();
          Learner learner{target.model->assistant(), *target.pocket->path(), models_.settings().placement.threads,
                          progress};
          board_.conclude(target.board_name, id, work(learner, *journal));
          journal->finish();
        } catch (const std::exception& error) {
          board_.conclude(target.board_name, id, std::nullopt);
          journal->tell_failure(error);
        }
      });
}

void TeachingRoutes::post(const Target& target, const PostedLesson& lesson, Work work) {
  board_.post(target.board_name, lesson, [&] { submit(target, lesson, std::move(work)); });
}

HttpResponse TeachingRoutes::learn(const HttpRequest& request) {
  const Json json = Json::parse(request.read_body(), "the body");
  Fields body(json, "");
  const PostedLesson lesson{.source = printable(body.string("source")), .journal = std::make_shared<Journal>()};
  Document document = read_input(body.required_string("text"), body.string("source"));
  std::vector<std::string> questions = body.strings("questions");
  const auto is_long = [](const std::string& question) { return question.size() > max_field_bytes; };
  if (questions.size() > max_questions || std::ranges::any_of(questions, is_long)) {
    body.refuse("questions", text("may have {} questions of {} bytes at most", max_questions, max_field_bytes));
  }
  LessonOptions options{std::move(questions), body.flag("replace").value_or(false)};
  body.ignore({"model"});
  body.refuse_unread();

  Work work = [document = std::move(document), options = std::move(options)](Learner& learner, Journal& journal) {
    learner.on_found = [&](const Fact& fact) { journal.tell_found(fact); };
    const LessonOutcome outcome = learner.teach(document, options);
    for (const Verdict& verdict : outcome.verdicts) {
      journal.tell("learned",
                   Json::object({{"id", verdict.fact.id},
                                 {"recalled", verdict.learned},
                                 {"message", verdict.reason},
                                 {"outdated", ids_of(verdict.outdated)},
                                 {"replaced", outcome.replaced ? ids_of(verdict.outdated, false) : Json::array()}}));
    }
    journal.tell("saved", Json::object({{"saved", std::ranges::any_of(outcome.verdicts, &Verdict::learned)},
                                        {"departed", ids_of(outcome.departed)},
                                        {"skipped", static_cast<int>(document.skipped.size())}}));
    return describe_outcome(outcome, document);
  };
  post(find_target(request, json), lesson, std::move(work));
  return stream_journal(request, lesson.journal, true);
}

HttpResponse TeachingRoutes::graph(const HttpRequest& request) {
  const Target target = find_target(request);
  Json facts = Json::array();
  for (const auto& [fact, is_waiting] : list_pocket(target)) {
    facts.append(describe_fact(fact)
                     .set("state", is_waiting ? "waiting" : "learned")
                     .set("pinned", fact.pinned)
                     .set("subject", fact.subject)
                     .set("neurons", is_waiting ? 0 : fact.neurons())
                     .set("questions", Json::array({fact.questions.begin(), fact.questions.end()}))
                     .set("answers", Json::array(std::vector<Json>(fact.questions.size(), fact.reply))));
  }
  return {.body = Json::object({{"model", target.name}}).set("facts", std::move(facts)).dump()};
}

// Whoever asks to forget wants it done, so it goes on if the client leaves.
HttpResponse TeachingRoutes::forget(const HttpRequest& request, std::vector<std::string> ids, const JsonValue& body) {
  const Target target = find_target(request, body);
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  Work work = [ids, facts = find_listed(target, ids)](Learner& learner, Journal& journal) {
    for (const auto& [fact, is_waiting] : facts) {
      journal.tell("fact",
                   Json::object({{"id", fact.id}, {"text", fact.text}, {"state", is_waiting ? "waiting" : "learned"}}));
    }
    for (const Fact& fact : learner.forget(ids))
      journal.tell("forgot", Json::object({{"id", fact.id}, {"deleted", true}}));
    return Json();
  };
  const PostedLesson lesson{.kind = PostedLesson::Kind::forget, .journal = std::make_shared<Journal>()};
  post(target, lesson, std::move(work));
  return stream_journal(request, lesson.journal, false);
}

HttpResponse TeachingRoutes::forget_listed(const HttpRequest& request) {
  const Json json = Json::parse(request.read_body(), "the body");
  Fields body(json, "");
  std::vector<std::string> ids = body.strings("ids");
  if (ids.empty()) body.refuse("ids", "must list the facts to forget");
  body.ignore({"model"});
  body.refuse_unread();
  return forget(request, std::move(ids), json);
}

HttpResponse TeachingRoutes::pin(const HttpRequest& request, const std::string& id) {
  const Json json = Json::parse(request.read_body(), "the body");
  Fields body(json, "");
  const std::optional<bool> pinned = body.flag("pinned");
  if (!pinned) body.refuse("pinned", "is missing");
  body.ignore({"model"});
  body.refuse_unread();
  const Target target = find_target(request, json);
  find_listed(target, {id});
  const PostedLesson unlisted{.journal = std::make_shared<Journal>()};
  submit(target, unlisted, [id, pinned](Learner& learner, Journal&) {
    pin_fact(learner.pocket_path, learner.assistant.engine().model(), id, *pinned, learner.progress);
    return Json();
  });
  const auto check = [](const std::string& name, const Json& data) {
    if (name != "failed") return true;
    throw HttpError(static_cast<int>(data["status"].number()), std::string(data["message"].string()));
  };
  unlisted.journal->follow(check, request.is_connected);
  return {.body = Json::object({{"id", id}, {"pinned", *pinned}}).dump()};
}

}  // namespace silt
