#include "learn/train/packed_chat.h"

#include <algorithm>

#include "learn/common/corpus.h"

namespace silt {

PackedChat::PackedChat(const ModelRunner& runner, Random& random)
    : format_(&runner.format()),
      mode_(format_->openings.front() == format_->openings.back() ? 0 : random.below(format_->openings.size())),
      text_{&runner.plain_contexts()[mode_].opening.state} {}

PackedChat::PackedChat(const ModelRunner& runner, Random& random, size_t longest, std::string_view system)
    : PackedChat(runner, random) {
  const float kind = random.fraction();
  if (!format_->takes_system() || (system.empty() && kind < 0.3F)) return;
  Tokens prompt = runner.encode(system.empty() ? random.pick(corpus().instructions) : system);
  const size_t length =
      kind < 0.75F ? std::min<size_t>(prompt.size(), 8 + random.below(40)) : 1 + random.below(longest);
  while (system.empty() && prompt.size() < length)
    prompt = joined(prompt, runner.encode_raw("\n\n" + random.pick(corpus().documents)));
  prompt.resize(std::min(prompt.size(), system.empty() ? length : longest));
  text_ = {&runner.empty_state(), joined(format_->before_system[mode_], prompt)};
  system_end_ = append_gap(format_->after_system);
}

bool PackedChat::has_room(size_t tokens) const {
  const size_t gaps = format_->after_question.size() + format_->after_reply.size();
  return text_.after->length() + text_.tokens.size() + tokens + gaps <= ModelRunner::longest_sequence;
}

std::optional<int> PackedChat::append_gap(const Tokens& gap) {
  const auto end = std::ranges::find_first_of(gap, format_->end_of_reply);
  const int row = rows() + static_cast<int>(end - gap.begin());
  text_.tokens = joined(std::move(text_.tokens), gap);
  return end == gap.end() ? std::nullopt : std::optional(row);
}

int PackedChat::ask(const Tokens& question) {
  text_.tokens = joined(std::move(text_.tokens), question);
  const int end = rows() + format_->turn_end;
  append_gap(format_->after_question);
  return end;
}

std::optional<int> PackedChat::reply(const Tokens& words) {
  text_.tokens = joined(std::move(text_.tokens), words);
  return append_gap(format_->after_reply);
}

Continuation PackedChat::finish() && {
  text_.tokens.resize(text_.wanted.empty() ? 1 : text_.wanted.back() + 1);
  return std::move(text_);
}

Continuation random_context(const ModelRunner& runner, Random& random) {
  constexpr size_t longest_system = 700;  // tokens
  constexpr size_t longest_turn = 48;
  PackedChat talk(runner, random, longest_system);
  const size_t turns = random.pick(std::array{0, 0, 1, 1, 2}) + (talk.rows() == 0 ? 1 : 0);
  for (size_t turn = 0; turn < turns && talk.has_room(5 * longest_turn); ++turn) {
    const auto start_of = [&](const std::vector<std::string>& texts) {
      Tokens tokens = runner.encode(random.pick(texts));
      tokens.resize(std::min(tokens.size(), longest_turn));
      return tokens;
    };
    talk.ask(start_of(corpus().questions));
    talk.reply(start_of(corpus().replies));
  }
  return talk.text();
}

Tokens random_reply(const ModelRunner& runner, Random& random) {
  constexpr size_t longest = 16;
  Tokens tokens = runner.encode(random.pick(corpus().replies));
  tokens.resize(std::min(tokens.size(), 2 + random.below(random.chance(0.1F) ? 6 * longest : longest)));
  return tokens;
}

}  // namespace silt
