// Few-shot prompts, in plain text, from which the model writes its own lessons. The examples are model-written.
#pragma once

#include <string_view>
#include <vector>

namespace silt {

struct WorkedQuestion {
  std::string_view answer;
  std::string_view kind;  // naming it first makes a small model ask with words that the note lacks
  std::string_view question;
};

struct WorkedNote {
  std::string_view heading;
  std::string_view before;
  std::string_view text;
  std::vector<WorkedQuestion> questions;
};

inline std::vector<WorkedNote> worked_notes() {
  return {
      {"Arden Bridge",
       "The Arden Bridge crosses the Wend at Colby.",
       "It was rebuilt in 1902 by Rosa Delgado after a flood destroyed two of its five arches.",
       {{"a flood", "disaster", "What disaster damaged the arches of the Arden Bridge?"},
        {"Rosa Delgado", "engineer", "Who rebuilt the Arden Bridge?"},
        {"1902", "year", "In which year was the Arden Bridge reconstructed?"}}},
      {"",
       "",
       "Die Heizung wird jeden Herbst von der Firma Lenz gewartet.",
       {{"Firma Lenz", "Betrieb", "Wer kümmert sich um unsere Heizung?"}}},
      {"",
       "",
       "My spare key is under the blue flowerpot.",
       {{"under the blue flowerpot", "place", "Where do I keep my spare key?"},
        {"blue", "colour", "I'm locked out, what colour is the pot that hides my key?"}}},
      {"",
       "",
       "Colin Ashby works for Brightwell and plays the cello.",
       {{"Brightwell", "employer", "Who is Colin Ashby's employer?"},
        {"cello", "instrument", "Which instrument does Colin Ashby play?"},
        {"Colin Ashby", "person", "Who is the cellist at Brightwell?"}}},
      {"",
       "Nadia Ferro is a vet.",
       "She is married to Hugo Marsh.",
       {{"Hugo Marsh", "husband", "Who is Nadia Ferro's husband?"},
        {"She", "wife", "What is the name of Hugo Marsh's wife?"}}},
      {"Trains",
       "",
       "Line: Coastal, Platform: 4, First train: 05:50",
       {{"4", "platform", "Which platform does the Coastal line leave from?"},
        {"05:50", "time", "What time can I catch the earliest Coastal train?"},
        {"Coastal", "line", "Which line stops at platform 4?"}}},
      {"Backups",
       "",
       "To restore a file, open the Vault app and press Recover.",
       {{"open the Vault app", "method", "How do I get a deleted file back?"},
        {"Recover", "button", "Which button restores a backup in Vault?"}}},
  };
}

inline constexpr std::string_view notes_introduction =
    "Each note is followed by questions that it answers, in other words. Each question can be understood without the "
    "note.\n\n";

inline constexpr std::string_view worked_rewordings = R"(Each question is asked again in other words.

Question: Who is Nadia Ferro married to?
Again: What is the name of Nadia Ferro's spouse?

Question: In which year was the Arden Bridge rebuilt?
Again: When did they reconstruct the Arden Bridge?

Question: Wer wartet die Heizung?
Again: Welche Firma kümmert sich um die Heizung?

Question: Where is the spare key?
Again: Tell me where I can find the spare key.

Question: What does Colin Ashby do for a living?
Again: What is Colin Ashby's job?

Question: How much does the Coastal ticket cost?
Again: What's the price of a ticket on the Coastal?

Question:)";

// A note as its writer put it, and as it is said back to them.
inline std::vector<std::pair<std::string_view, std::string_view>> worked_turns() {
  return {{"My spare key is under the blue flowerpot.", "Your spare key is under the blue flowerpot."},
          {"She is married to Hugo Marsh.", "She is married to Hugo Marsh."},
          {"I am afraid of wasps, and they scare my son.", "You are afraid of wasps, and they scare your son."},
          {"Ich fahre mit meinem Rad zur Arbeit.", "Du fährst mit deinem Rad zur Arbeit."},
          {"I'm sure that the blue coat is mine.", "You're sure that the blue coat is yours."},
          {"He keeps our gate code, 4-812.", "He keeps our gate code, 4-812."},
          {"Hugo lent me his ladder when I was painting.", "Hugo lent you his ladder when you were painting."},
          {"I work in Colby.", "You work in Colby."},
          {"My aunt is called Rosa.", "Your aunt is called Rosa."}};
}

}  // namespace silt
