#include "server/routes/unsupported.h"

namespace silt {

void refuse_unsupported(Fields& body) {
  // Each with the values that switch it off. Some are implemented, but not in every API.
  static const JsonValue options = JsonValue::parse(R"({
    "mirostat": [0], "mirostat_mode": [0], "typical_p": [1], "typ_p": [1], "tfs_z": [1], "tfs": [1], "top_a": [0],
    "top_n_sigma": [-1, 0], "dry_multiplier": [0], "xtc_probability": [0], "dynatemp_range": [0],
    "smoothing_factor": [0], "epsilon_cutoff": [0], "eta_cutoff": [0], "no_repeat_ngram_size": [0],
    "guidance_scale": [1], "use_beam_search": [false], "num_beams": [1], "min_tokens": [0], "n": [1], "best_of": [1],
    "stop": [[], ""], "stop_sequences": [[]], "stop_token_ids": [[]], "bad_words": [[]], "allowed_token_ids": [],
    "include_stop_str_in_output": [false], "truncate_prompt_tokens": [], "add_generation_prompt": [true],
    "chat_template": [""], "echo": [false], "suffix": [""], "logprobs": [false, 0], "top_logprobs": [0],
    "prompt_logprobs": [], "n_probs": [0], "grammar": [""], "json_schema": [], "format": [""], "regex": [], "ebnf": [],
    "guided_json": [], "guided_regex": [], "guided_choice": [], "guided_grammar": [], "structured_outputs": [{}],
    "response_format": [{"type": "text"}], "tools": [[]], "functions": [[]], "function_call": ["none"],
    "modalities": [["text"]], "audio": [], "images": [[]], "documents": [[]], "web_search_options": [],
    "mcp_servers": [[]], "container": [], "conversation": [], "prompt": [], "system": [""], "background": [false],
    "lora": [[]]
  })",
                                                    "the unsupported options");
  for (const auto& [key, off] : options.members()) {
    if (body.is_unread(key)) body.allow_only(key, off.items());
  }
  // The window of the repeat penalty is always the whole reply.
  const auto penalises = [&](const char* key) {
    return !body.whole()[key].is_null() && body.whole()[key].number() != 1;
  };
  if (penalises("repeat_penalty") || penalises("repetition_penalty")) body.allow_only("repeat_last_n", {-1});
}

}  // namespace silt
