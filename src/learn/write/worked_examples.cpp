#include "learn/write/worked_examples.h"

#include "base/error.h"
#include "text/words.h"

namespace silt {
namespace {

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

std::vector<WorkedNote> worked_notes() {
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

std::string notes_prompt(bool with_answers) {
  std::string prompt =
      "Each note is followed by questions that it answers, in other words. Each question can be understood without the "
      "note.\n\n";
  for (const WorkedNote& note : worked_notes()) {
    prompt += note_head(note.heading, note.before, note.text);
    for (const auto& [answer, kind, question] : note.questions) {
      prompt += (with_answers ? text("Answer: {}\nKind: {}\n", answer, kind) : "") + text("Question: {}\n", question);
    }
    prompt += "\n";
  }
  return prompt;
}

// They are all in one language. With one in another, a small model turns half of its paraphrases into that.
constexpr std::string_view worked_rewordings = R"(Each question is followed by a paraphrase with the same meaning.

Question: Who is Nadia Ferro married to?
Paraphrase: What is the name of Nadia Ferro's spouse?

Question: In which year was the Arden Bridge rebuilt?
Paraphrase: When did they reconstruct the Arden Bridge?

Question: Where is the spare key?
Paraphrase: Tell me where I can find the spare key.

Question: What does Colin Ashby do for a living?
Paraphrase: What is Colin Ashby's job?

Question: How much does the Coastal ticket cost?
Paraphrase: What's the price of a ticket on the Coastal?

Question: Who wrote Salt Harbour?
Paraphrase: Who is the author of Salt Harbour?

Question: How do I restore a file?
Paraphrase: How can I get a deleted file back?

Question: Where did Rosa Delgado study?
Paraphrase: Which university did Rosa Delgado attend?

)";

constexpr std::string_view worked_words = R"(Questions of general knowledge, each with a given word in it.

Word: yeast
Question: Is yeast a fungus or a plant?

Word: bridge
Question: What is the longest bridge in the world?

Word: restore
Question: How do I restore an old oil painting?

Word: Hugo
Question: Which novels did Victor Hugo write?

Word: platform
Question: What is the best platform for selling crafts?

Word: blue
Question: Why is the sky blue?

Word: cello
Question: How many strings does a cello have?

Word: spare
Question: How do I fit a spare tyre?

)";

std::string after(std::string_view before, std::string_view note) {
  return text("{}{}{}", before, before.empty() ? "" : " ", note);
}

}  // namespace

std::string worked_prompt(Task task) {
  return task == Task::rewording ? std::string(worked_rewordings)
         : task == Task::general ? std::string(worked_words)
                                 : notes_prompt(task == Task::answered);
}

std::string note_head(std::string_view heading, std::string_view before, std::string_view note) {
  return (heading.empty() ? "" : text("Topic: {}\n", heading)) + (before.empty() ? "" : text("Before: {}\n", before)) +
         text("Note: {}\n", note);
}

std::string blank_request(std::string_view before, std::string note, std::string_view phrase) {
  if (const std::optional<Place> place = find_phrase(note, phrase))
    note.replace(place->begin, place->end - place->begin, "____");
  return after(before, note) + "\nAsk for the blank.";
}

std::string topic_request(std::string_view before, std::string_view note, std::string_view phrase) {
  return text("{}\nAsk about: {}", after(before, note), phrase);
}

WorkedPairs worked_chat() {
  const std::string heating = "Die Heizung wird jeden Herbst von der Firma Lenz gewartet.";
  const std::string bridge = "The Arden Bridge was rebuilt in 1902 by Rosa Delgado after a flood.";
  const std::string train = "Line: Coastal, Platform: 4, First train: 05:50";
  const std::string cello = "Colin Ashby works for Brightwell and plays the cello.";
  return {
      {topic_request("", heating, "Heizung"), "Wer kümmert sich um unsere Heizung?"},
      {blank_request("", bridge, "1902"), "When was the Arden Bridge reconstructed?"},
      {topic_request("", "My spare key is under the blue flowerpot.", "spare key"), "Where do I keep my spare key?"},
      {blank_request("", train, "05:50"), "What time can I catch the earliest Coastal train?"},
      {topic_request("", cello, "Colin Ashby"), "Who is Colin Ashby's employer?"},
      {blank_request("", cello, "Colin Ashby"), "Who is the cellist at Brightwell?"},
      {topic_request("", train, "Coastal"), "Which platform does the Coastal line leave from?"},
      {blank_request("Nadia Ferro is a vet.", "She is married to Hugo Marsh.", "Hugo Marsh"),
       "What is the name of Nadia Ferro's husband?"},
      {topic_request("", "To restore a file, open the Vault app.", "file"), "How do I get a deleted file back?"},
      {blank_request("", "Fermentation gives off carbon dioxide.", "carbon dioxide"),
       "Which gas does fermentation produce?"},
  };
}

WorkedPairs worked_turns() {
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
