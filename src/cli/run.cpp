#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "cli/speak.h"

namespace silt {

void run_command(const ModelOptions& model, const ReplyOptions& options, const RunOptions& run) {
  const std::string input = argument_or_input(run.prompt);
  if (input.empty()) fail("the prompt is empty");
  const std::unique_ptr<Assistant> assistant = load_assistant(model);

  std::vector<Message> messages;
  if (options.system) messages.push_back({"system", *options.system});
  messages.push_back({"user", input});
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
