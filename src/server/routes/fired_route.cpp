#include "server/routes/fired_route.h"

#include <algorithm>

#include "pocket/firing.h"
#include "server/routes/errand.h"
#include "server/routes/teaching_routes.h"

namespace silt {
namespace {

constexpr int max_watched_tokens = 2048;

// The last message starts where the prompt parts from one in which that message is another.
int first_watched(const Prompter& prompter, Conversation conversation, std::span<const int32_t> tokens) {
  conversation.messages.back() = {"user", "\xEF\xBF\xBD"};
  const std::vector<int32_t> other = prompter.prompt(std::move(conversation)).prompt.tokens;
  const auto shared = static_cast<int>(std::ranges::mismatch(tokens, other).in1 - tokens.begin());
  const auto length = static_cast<int>(tokens.size());
  return std::clamp(shared, std::max(length - max_watched_tokens, 0), length - 1);
}

// The earlier turns come from the states that their replies saved.
Matrix watch(const ChatTarget& target, const HttpRequest& request, const ConversationPrompt& prompt, int first) {
  auto part = [target, prompt, first, key = request.key,
               probe = std::shared_ptr<FiringProbe>()]() mutable -> std::optional<Matrix> {
    if (!probe) {
      ChatModel& model = *target.model;
      const std::vector<int32_t>& tokens = prompt.prompt.tokens;
      const PocketView view = model.pockets().view(*target.pocket);
      Request start{.prompt = {tokens.begin(), tokens.begin() + first + 1}};
      start.pocket = view;
      start.images = prompt.prompt.images;
      model.worker().cache().attach(start, prompt.landmarks, key);
      probe = std::make_shared<FiringProbe>(model.assistant().engine(), view, tokens, prompt.prompt.images, first,
                                            std::move(start.resume));
    }
    return probe->step() ? std::nullopt : std::optional(probe->take_inputs());
  };
  return run_errand<Matrix>(target.model->worker(), request, std::move(part));
}

}  // namespace

HttpResponse report_fired(Models& models, Replies& replies, const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  const ChatTarget target = models.acquire_chat(request, json);
  const CompletionRequest ask = replies.read_chat(target, request, json);
  if (ask.conversation.messages.empty() || ask.conversation.messages.back().role != "user")
    fail("the last of 'messages' must be the user's");
  const Engine& engine = target.model->assistant().engine();
  const ConversationPrompt prompt = target.model->prompter().prompt(ask.conversation);
  engine.check_tokens(prompt.prompt.tokens);

  JsonValue facts = JsonValue::array();
  if (ask.options.use_pocket && !target.pocket->look()->empty()) {
    const int first = first_watched(target.model->prompter(), ask.conversation, prompt.prompt.tokens);
    const Matrix inputs = watch(target, request, prompt, first);
    const PocketContents pocket = read_pocket(*target.pocket->path(), engine.model());
    for (const auto& [group, strength] : find_firings(pocket, inputs)) {
      for (const Fact& fact : group->facts) facts.append(describe_fact(fact).set("strength", double{strength}));
    }
  }
  return {.body = JsonValue::object().set("facts", std::move(facts)).dump()};
}

}  // namespace silt
