#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "cli/speak.h"
#include "text/characters.h"

namespace silt {
namespace {

// What is piped in comes first, so that the prompt can ask about it.
std::string whole_prompt(const std::optional<std::string>& argument) {
  if (!argument) return argument_or_input(argument);
  std::string piped = piped_input();
  if (trim(piped).empty()) return *argument;
  piped.erase(piped.find_last_not_of("\r\n") + 1);
  return argument->empty() ? piped : piped + "\n\n" + *argument;
}

}  // namespace

void run_command(const ModelOptions& model, const ReplyOptions& options, const RunOptions& run) {
  if (!run.prompt && !run.raw && !model.json && can_ask()) return chat_command(model, options);
  const std::string input = whole_prompt(run.prompt);
  if (input.empty() && options.images.empty()) fail("the prompt is empty");
  const std::unique_ptr<Assistant> assistant = load_assistant(model);

  std::vector<Message> messages;
  if (options.system) messages.push_back({"system", *options.system});
  Message& asked = messages.emplace_back(Message{"user", input});
  for (const std::string& file : options.images) asked.images.push_back({0, assistant->images().read_file(file)});
  const Prompt prompt =
      run.raw ? assistant->raw_prompt(input) : assistant->chat_prompt(messages, {.thinking = options.thinking});
  Request request = make_request(*assistant, prompt, options);

  if (!model.json) return explain_ending(speak(*assistant, std::move(request), prompt.start, false));
  ReplyStream stream(*assistant, std::move(request), prompt.start);
  while (!stream.has_ended()) stream.next();
  explain_ending(stream.reply());
  print_json(stream.reply(), prompt, assistant->engine().backend());
}

}  // namespace silt
