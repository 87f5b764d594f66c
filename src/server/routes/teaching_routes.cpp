#include "server/routes/teaching_routes.h"

#include <algorithm>

#include "server/routes/reply_writer.h"
#include "text/characters.h"

namespace silt {
namespace {

using Clock = std::chrono::steady_clock;
using Json = JsonValue;

constexpr size_t max_questions = 64;
constexpr auto min_between_reports = std::chrono::milliseconds(100);
constexpr auto max_between_reports = std::chrono::seconds(2);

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

int status_of(const std::exception& error) {
  if (const auto* known = dynamic_cast<const HttpError*>(&error)) return known->status;
  const auto is_caused_by = [&](int code) {
    return std::string_view(error.what()).ends_with(std::generic_category().message(code));
  };
  if (is_caused_by(ENOSPC) || is_caused_by(EDQUOT) || is_caused_by(EFBIG)) return 507;
  return dynamic_cast<const Error*>(&error) ? 400 : 500;
}

}  // namespace

// What the engine's thread tells a connection about its lesson.
class TeachingRoutes::Journal {
 public:
  void tell(std::string name, Json data) { entries_.post({std::move(name), std::move(data)}); }

  void tell_found(const Fact& fact) {
    tell("fact", Json::object({{"id", fact.id}, {"text", fact.text}}));
    unstarted_.push_back(fact.id);
  }

  // Facts train together, so the progress is that of all, under the id of the first.
  void tell_progress(std::string_view phase, int at, int of) {
    if (!unstarted_.empty()) current_ = unstarted_.front();
    for (const std::string& id : std::exchange(unstarted_, {})) tell("learning", Json::object({{"id", id}}));
    if (phase == phase_ && Clock::now() - told_ < min_between_reports) return;
    phase_ = phase;
    told_ = Clock::now();
    tell("progress", Json::object({{"id", current_}, {"phase", phase}, {"at", at}, {"of", of}}));
  }

  void close() { tell("", {}); }
  void abandon() { entries_.abandoned = true; }
  bool is_abandoned() const { return entries_.abandoned; }

  // For the connection's thread. Passes on the entries until the last, or until `on_entry` or `is_connected` says no.
  void follow(const std::function<bool(const std::string&, const Json&)>& on_entry,
              const std::function<bool()>& is_connected) {
    Json progress = Json::object({{"id", {}}, {"phase", "waiting"}, {"at", 0}, {"of", 1}});
    Clock::time_point reported = Clock::now();
    while (is_connected()) {
      std::vector<Entry> entries = entries_.collect();
      if (entries.empty() && Clock::now() - reported > max_between_reports) entries.push_back({"progress", progress});
      for (const auto& [name, data] : entries) {
        if (name.empty() || !on_entry(name, data)) return;
        if (name != "progress") continue;
        progress = data;
        reported = Clock::now();
      }
    }
  }

 private:
  struct Entry {
    std::string name;
    Json data;
  };

  Mailbox<Entry> entries_;
  std::vector<std::string> unstarted_;
  Json current_;
  std::string phase_;
  Clock::time_point told_;
};

ChatTarget TeachingRoutes::find_target(const HttpRequest& request, const JsonValue& body) {
  return models_.acquire_chat(request, body, Models::Pocket::may_be_new);
}

std::shared_ptr<TeachingRoutes::Journal> TeachingRoutes::enqueue(const ChatTarget& target, Work work,
                                                                 bool ends_with_client) {
  const auto journal = std::make_shared<Journal>();
  const int threads = models_.settings().placement.threads;
  target.model->worker().submit(
      [target, threads, journal, ends_with_client, work = std::move(work)](const Progress& give_way) {
        const auto progress = [&](std::string_view phase, int at, int of) {
          if (ends_with_client && journal->is_abandoned()) fail("the client went away");
          journal->tell_progress(phase, at, of);
          give_way(phase, at, of);
        };
        try {
          Learner learner{target.model->assistant(), *target.pocket->path(), threads, progress};
          work(learner, *journal);
        } catch (const std::exception& error) {
          journal->tell("failed", Json::object({{"message", error.what()}, {"status", status_of(error)}}));
        }
        journal->close();
      });
  return journal;
}

HttpResponse TeachingRoutes::stream(const HttpRequest& request, const std::shared_ptr<Journal>& journal) {
  const auto remark = std::make_shared<std::string>();
  const auto write = [journal, remark, is_connected = request.is_connected](const Send& send) {
    const auto pass_on = [&](const std::string& name, const Json& data) {
      if (name == "failed") *remark = " failed";
      return send(event(name, data));
    };
    journal->follow(pass_on, is_connected);
    send(last_event);
  };
  return {.content_type = "text/event-stream", .stream = write, .remark = remark, .on_sent = [journal] {
            journal->abandon();
          }};
}

HttpResponse TeachingRoutes::learn(const HttpRequest& request) {
  const Json json = Json::parse(request.read_body(), "the body");
  Fields body(json, "");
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
  };
  return stream(request, enqueue(find_target(request, json), std::move(work), true));
}

HttpResponse TeachingRoutes::graph(const HttpRequest& request) {
  const ChatTarget target = find_target(request);
  Json facts = Json::array();
  const auto known = target.pocket->look();
  for (const Fact& fact : *known) {
    facts.append(Json::object({{"id", fact.id},
                               {"text", fact.text},
                               {"state", "learned"},
                               {"pinned", fact.pinned},
                               {"subject", fact.subject},
                               {"neurons", fact.neurons()},
                               {"questions", Json::array({fact.questions.begin(), fact.questions.end()})},
                               {"answers", Json::array(std::vector<Json>(fact.questions.size(), fact.reply))}}));
  }
  return {.body = Json::object({{"model", target.name}}).set("facts", std::move(facts)).dump()};
}

std::vector<Fact> TeachingRoutes::find_facts(const ChatTarget& target, const std::vector<std::string>& ids) {
  const auto known = target.pocket->look();
  std::map<std::string_view, const Fact*> by_id;
  for (const Fact& fact : *known) by_id[fact.id] = &fact;
  std::vector<Fact> facts;
  for (const std::string& id : ids) {
    if (!by_id.contains(id)) throw HttpError(404, text("there is no fact with the id '{}'", printable(id)));
    facts.push_back(*by_id[id]);
  }
  return facts;
}

// Whoever asks to forget wants it done, so it goes on if the client leaves.
HttpResponse TeachingRoutes::forget(const HttpRequest& request, std::vector<std::string> ids, const JsonValue& body) {
  const ChatTarget target = find_target(request, body);
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  Work work = [ids, facts = find_facts(target, ids)](Learner& learner, Journal& journal) {
    for (const Fact& fact : facts)
      journal.tell("fact", Json::object({{"id", fact.id}, {"text", fact.text}, {"state", "learned"}}));
    for (const Fact& fact : learner.forget(ids))
      journal.tell("forgot", Json::object({{"id", fact.id}, {"deleted", true}}));
  };
  return stream(request, enqueue(target, std::move(work), false));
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
  const ChatTarget target = find_target(request, json);
  find_facts(target, {id});
  const auto work = [id, pinned](Learner& learner, Journal&) {
    pin_fact(learner.pocket_path, learner.assistant.engine().model(), id, *pinned, learner.progress);
  };
  const auto check = [](const std::string& name, const Json& data) {
    if (name != "failed") return true;
    throw HttpError(static_cast<int>(data["status"].number()), std::string(data["message"].string()));
  };
  enqueue(target, work, false)->follow(check, request.is_connected);
  return {.body = Json::object({{"id", id}, {"pinned", *pinned}}).dump()};
}

}  // namespace silt
