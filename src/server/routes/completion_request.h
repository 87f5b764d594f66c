// What a client asks for, whichever API it speaks, and the options that the APIs share.
#pragma once

#include "server/routes/fields.h"
#include "server/worker/generation.h"

namespace silt {

struct CompletionRequest {
  enum class Calls : uint8_t { none, automatic, required };

  Conversation conversation;
  std::vector<JsonValue> raw_prompts;  // each a text or token ids, in place of the conversation
  int choices_per_prompt = 1;
  GenerationOptions options;
  ReplyRules rules;
  std::optional<JsonValue> schema;  // of the answer
  Calls calls = Calls::automatic;
  std::string only_tool;  // the one to call, once
  bool stream = false;

  int choices() const { return choices_per_prompt * std::max(1, static_cast<int>(raw_prompts.size())); }
};

// The model, streaming, sampling, the limit on tokens, and silt's own options.
void read_generation_options(Fields& body, CompletionRequest& ask);

void read_stops(Fields& body, std::string_view key, CompletionRequest& ask);

// The switch, the budget and the template's variables, as the common servers and clients spell them.
void read_thinking(Fields& body, CompletionRequest& ask);
void read_effort(Fields& fields, std::string_view key, CompletionRequest& ask);

// `function` has a name, a description, `strict`, and the parameters' schema under `schema_key`.
void read_tool(Fields function, std::string_view schema_key, CompletionRequest& ask);

// These are OpenAI's. The chat API nests what the Responses API does not, and both ways are read.
void read_tool_choice(Fields& body, CompletionRequest& ask);
void read_openai_format(Fields format, CompletionRequest& ask);

}  // namespace silt
