// The public library: include/silt.h over the assistant and the learner. No exception leaves it.
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "generate/reply.h"
#include "hub/companions.h"
#include "hub/hub.h"
#include "learn/copies.h"
#include "learn/learner.h"
#include "pocket/pocket_watch.h"
#include "silt.h"

namespace silt {

struct Loaded {
  Loaded(const char* name, const silt_options& options)
      : assistant(open_with_companions(locate_model(name, {})),
                  {options.device != nullptr ? options.device : "auto", options.threads, options.context}, std::nullopt,
                  [](const std::string&) {}),
        device(assistant.engine().backend().name()),
        learner{assistant, options.pocket != nullptr ? options.pocket : default_pocket_path(assistant.engine().model()),
                options.threads},
        watch(assistant.engine(), learner.pocket_path, [](const std::string&) {}) {}

  std::mutex turn;
  Assistant assistant;
  std::string device;
  Learner learner;
  PocketWatch watch;
};

namespace {

thread_local std::string last_error;

template <class Body>
auto guarded(std::invoke_result_t<Body> failure, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    last_error = error.what();
    return failure;
  }
}

Request make_request(const Assistant& assistant, const Prompt& prompt, const silt_settings& settings) {
  if (settings.max_tokens == 0) fail("max_tokens must be at least 1");
  if (!std::isfinite(settings.temperature)) fail("the temperature must be a number");
  SamplingChoices choices;
  if (settings.temperature >= 0) choices.temperature = settings.temperature;
  if (settings.seed >= 0) choices.seed = settings.seed;
  Request request = assistant.request(prompt, choices);
  if (settings.max_tokens > 0) request.max_tokens = settings.max_tokens;
  return request;
}

// The piece points into `text`.
void next_piece(ReplyStream& stream, ReplyText& text, silt_piece& piece) {
  do {
    text = stream.next();
  } while (!stream.has_ended() && text.answer.empty() && text.reasoning.empty());
  const char* reason = stream.reply().finish == Finish::stop ? "stop" : "length";
  piece = {text.answer.c_str(), text.reasoning.c_str(), stream.has_ended() ? reason : nullptr};
}

void tell(silt_on_fact on_fact, void* user, const Fact& fact, const char* reason = nullptr) {
  const silt_fact told{fact.id.c_str(), fact.text.c_str(), reason};
  if (on_fact != nullptr) on_fact(&told, user);
}

template <class Body>
int in_turn(Loaded& loaded, Body body) {
  return guarded(-1, [&] {
    const std::scoped_lock turn(loaded.turn);
    return body();
  });
}

}  // namespace
}  // namespace silt

struct silt_model {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<silt::Loaded> loaded;
};

struct silt_reply {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<silt::Loaded> loaded;
  silt::ReplyStream stream;
  silt::ReplyText text;
};

const char* silt_error() { return silt::last_error.c_str(); }

silt_model* silt_load(const char* name, const silt_options* options) {
  return silt::guarded(nullptr, [&] {
    const silt_options given = options != nullptr ? *options : silt_options{};
    if (given.threads < 0 || given.threads > 1024 || given.context < 0) {
      silt::fail("threads must be from 0 to 1024, and the context cannot be negative");
    }
    return new silt_model{std::make_shared<silt::Loaded>(name, given)};
  });
}

void silt_close(silt_model* model) { delete model; }

const char* silt_device(const silt_model* model) { return model->loaded->device.c_str(); }

silt_reply* silt_start(silt_model* model, const silt_message* messages, size_t count, const silt_settings* settings) {
  return silt_start_with_images(model, messages, count, nullptr, 0, settings);
}

silt_reply* silt_start_with_images(silt_model* model, const silt_message* messages, size_t count,
                                   const silt_image* images, size_t image_count, const silt_settings* settings) {
  return silt::guarded(nullptr, [&] {
    const std::scoped_lock turn(model->loaded->turn);
    model->loaded->watch.follow();
    const silt_settings given = settings != nullptr ? *settings : silt_settings{-1, -1, -1, -1};
    std::vector<silt::Message> conversation;
    for (const auto& [role, content] : std::span(messages, count)) conversation.push_back({role, content});
    silt::ChatOptions options;
    if (given.thinking >= 0) options.thinking = given.thinking != 0;
    silt::Assistant& assistant = model->loaded->assistant;
    for (const auto& [data, size, message] : std::span(images, image_count)) {
      if (message >= count || conversation[message].role != "user")
        silt::fail("an image must go with a user's message");
      conversation[message].images.push_back({0, assistant.images().read({static_cast<const char*>(data), size})});
    }
    const silt::Prompt prompt = assistant.chat_prompt(conversation, options);
    return new silt_reply{model->loaded, {assistant, silt::make_request(assistant, prompt, given), prompt.start}, {}};
  });
}

int silt_next(silt_reply* reply, silt_piece* piece) {
  return silt::in_turn(*reply->loaded, [&] {
    if (reply->stream.has_ended()) return 0;
    silt::next_piece(reply->stream, reply->text, *piece);
    return 1;
  });
}

void silt_end(silt_reply* reply) {
  if (reply == nullptr) return;
  const std::shared_ptr<silt::Loaded> loaded = reply->loaded;
  const std::scoped_lock turn(loaded->turn);  // its state goes back to the backend
  delete reply;
}

int silt_teach(silt_model* model, const char* text, silt_on_fact on_fact, void* user) {
  return silt::in_turn(*model->loaded, [&] {
    const silt::LessonOutcome outcome = model->loaded->learner.teach(silt::read_typed_text(text));
    for (const silt::Verdict& verdict : outcome.verdicts) {
      silt::tell(on_fact, user, verdict.fact, verdict.learned ? nullptr : verdict.reason.c_str());
    }
    return 0;
  });
}

int silt_facts(silt_model* model, silt_on_fact on_fact, void* user) {
  return silt::in_turn(*model->loaded, [&] {
    const silt::Path& path = model->loaded->learner.pocket_path;
    const silt::Model& weights = model->loaded->assistant.engine().model();
    const silt::PocketContents pocket = silt::read_pocket(path, weights);
    for (const silt::Fact& fact : pocket.facts()) silt::tell(on_fact, user, fact);
    for (const silt::Fact& fact : silt::waiting_facts(pocket, path, weights)) {
      silt::tell(on_fact, user, fact, silt::waiting_reason);
    }
    return 0;
  });
}

int silt_forget(silt_model* model, const char* const* ids, size_t count, silt_on_fact on_fact, void* user) {
  return silt::in_turn(*model->loaded, [&] {
    const std::vector<std::string> named(ids, ids + count);
    for (const silt::Fact& fact : model->loaded->learner.forget(named)) silt::tell(on_fact, user, fact);
    return 0;
  });
}
