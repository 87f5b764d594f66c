#include "learn/write/completions.h"

#include <algorithm>

#include "text/characters.h"

namespace silt {

std::vector<std::string> complete(ModelRunner& runner, std::span<const Completion> completions) {
  constexpr int likeliest = 40;  // tokens that may be drawn
  constexpr float ban = -100;    // logits
  std::vector<std::string> written(completions.size());
  std::vector<std::vector<TokenCount>> biases(completions.size());
  std::vector<Request> requests;
  for (size_t at = 0; at < completions.size(); ++at) {
    const Completion& wanted = completions[at];
    for (const int32_t token : wanted.banned) biases[at].push_back({token, 0, ban});
    Request& request = requests.emplace_back(runner.request(*wanted.prefix, wanted.start, wanted.max_tokens));
    request.sampling = {.temperature = wanted.temperature, .top_k = likeliest, .seed = wanted.seed, .seen = biases[at]};
    request.on_token = [&runner, &wanted, &so_far = written[at]](const Sampled& sampled) {
      const bool stops = runner.is_stop(sampled.token);
      so_far += stops ? "\n" : runner.tokenizer().bytes(sampled.token);
      return !stops && std::ranges::count(so_far, '\n') < wanted.lines;
    };
  }
  runner.generate(std::move(requests));
  for (size_t at = 0; at < completions.size(); ++at) {
    std::string_view rest = written[at];
    const bool is_whole =
        std::ranges::count(rest, '\n') >= completions[at].lines && valid_utf8_size(rest) == rest.size();
    std::string_view line;
    for (int count = 0; is_whole && count < completions[at].lines; ++count) line = take_line(rest);
    written[at] = std::string(trim(line));
  }
  return written;
}

std::vector<CachedPrefix> extend(ModelRunner& runner, const CachedPrefix& prefix, std::span<const std::string> texts) {
  std::vector<Continuation> continuations;
  for (const std::string& more : texts) continuations.push_back({&prefix.state, runner.encode_raw(more)});
  std::vector<Sequence> states = runner.advance(continuations);
  std::vector<CachedPrefix> extended;
  extended.reserve(texts.size());
  for (size_t at = 0; at < texts.size(); ++at) {
    extended.push_back({joined(prefix.tokens, continuations[at].tokens), std::move(states[at])});
  }
  return extended;
}

}  // namespace silt
