// Few-shot prompts from which the model writes its own lessons. The examples are model-written.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace silt {

enum class Task : uint8_t {
  free,       // any question on a note
  answered,   // one with a given answer
  chat,       // one on a blank or on a phrase, as a reply in a chat
  rewording,  // a paraphrase of a question
  general,    // a question of general knowledge, with a given word
};

using WorkedPairs = std::vector<std::pair<std::string, std::string>>;

// In plain text, for every task but the chat.
std::string worked_prompt(Task task);
std::string note_head(std::string_view heading, std::string_view before, std::string_view note);

// Requests and their replies.
inline constexpr std::string_view chat_instruction = "Write a short question that the text answers.";
WorkedPairs worked_chat();
std::string blank_request(std::string_view before, std::string note, std::string_view phrase);
std::string topic_request(std::string_view before, std::string_view note, std::string_view phrase);

// A note as its writer put it, and as it is said back to them.
WorkedPairs worked_turns();

}  // namespace silt
