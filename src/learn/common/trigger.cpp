#include "learn/common/trigger.h"

#include "text/words.h"

namespace silt {

Asked tokenize_question(const ModelRunner& runner, std::string_view question, std::string_view subject,
                        const Tokens& closing) {
  Tokens tokens = runner.encode(question);
  int trigger = static_cast<int>(tokens.size()) + runner.format().turn_end;
  if (!subject.empty()) {
    const std::optional<Place> mention = find_phrase(question, subject);
    trigger = static_cast<int>(runner.encode_until(question, mention ? mention->end : question.size()).size()) - 1;
  }
  return {joined(std::move(tokens), closing), trigger};
}

}  // namespace silt
