#include "tokenizer/steps.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t max_patterns = 16;

const uint8_t* bytes_of(std::string_view input) { return reinterpret_cast<const uint8_t*>(input.data()); }

// Unicode's White_Space, which unlike Python's leaves out the four information separators.
bool is_white_space(char32_t code) { return is_space(code) && (code < 0x1c || code > 0x1f); }

size_t skip_white_space(std::string_view input, size_t at) {
  while (at < input.size() && is_white_space(character_at(input, at).code)) at += character_at(input, at).size;
  return at;
}

std::string_view without_trailing_white_space(std::string_view input) {
  while (!input.empty() && is_white_space(character_before(input, input.size()).code)) {
    input.remove_suffix(character_before(input, input.size()).size);
  }
  return input;
}

// The patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's also takes in U+180E.
std::string translate_pattern(std::string_view pattern) {
  std::string translated;
  for (size_t at = 0; at < pattern.size();) {
    const std::string_view unit = pattern.substr(at, pattern[at] == '\\' ? 2 : 1);
    translated += unit == R"(\s)" ? R"(\p{White_Space})" : unit == R"(\S)" ? R"(\P{White_Space})" : unit;
    at += unit.size();
  }
  return translated;
}

std::string pcre_message(int code) {
  std::array<uint8_t, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

// utf8proc_map would do all of this, but it orders a run of combining marks in quadratic time.
std::string to_nfc(std::string_view input) {
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<int32_t> codes;
  for (size_t at = 0; at < input.size();) {
    const Character character = character_at(input, at);
    std::array<int32_t, 4> parts{};  // no canonical decomposition is longer
    const ptrdiff_t count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    at += character.size;
  }
  const auto combining_class = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = std::find_if(end, codes.end(), combining_class);
  }
  codes.push_back(0);  // room for the terminator that utf8proc_reencode writes
  const ptrdiff_t length = utf8proc_reencode(codes.data(), std::ssize(codes) - 1, options);
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(length)};
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.text.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
  const auto repeats = std::ranges::unique(tokens_, {}, &AddedToken::text);
  tokens_.erase(repeats.begin(), repeats.end());
  for (const AddedToken& token : tokens_) first_bytes_.set(bytes_of(token.text)[0]);
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view input, size_t start,
                                               const std::vector<bool>& from_user) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // all begin with the `depth` bytes at `start`, and go on
  bool touches_user = false;
  for (size_t depth = 0; start + depth < input.size() && !candidates.empty(); ++depth) {
    touches_user |= from_user[start + depth];
    candidates = std::ranges::equal_range(candidates, bytes_of(input)[start + depth], {},
                                          [&](const AddedToken& token) { return bytes_of(token.text)[depth]; });
    if (candidates.empty() || candidates.front().text.size() != depth + 1) continue;
    if (!candidates.front().control || !touches_user) longest = candidates.data();
    candidates = candidates.subspan(1);
  }
  return longest;
}

void AddedTokenFinder::cut(std::string_view input, const std::vector<bool>& from_user, std::vector<int32_t>& tokens,
                           const TextSink& between) const {
  size_t done = 0;
  for (size_t at = 0; at < input.size();) {
    const AddedToken* token = first_bytes_[bytes_of(input)[at]] ? longest_at(input, at, from_user) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = input.substr(done, at - done);
    between(token->strips_left ? without_trailing_white_space(before) : before);
    tokens.push_back(token->id);
    at += token->text.size();
    if (token->strips_right) at = skip_white_space(input, at);
    done = at;
  }
  between(input.substr(done));
}

template <auto release>
struct Releaser {
  void operator()(auto* resource) const { release(resource); }
};

struct Splitter::Scratch {
  std::unique_ptr<pcre2_match_data, Releaser<pcre2_match_data_free>> match{pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Releaser<pcre2_match_context_free>> limits{pcre2_match_context_create(nullptr)};
};

class Splitter::Pattern {
 public:
  Pattern(std::string_view pattern, const std::string& source) {
    const std::string translated = translate_pattern(pattern);
    constexpr uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    int error = 0;
    size_t where = 0;
    code_.reset(pcre2_compile(bytes_of(translated), translated.size(), options, &error, &where, nullptr));
    if (!code_) fail("{} has the invalid pattern {}: {}", source, printable(pattern), pcre_message(error));
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  // The bounds of the first match at or after `start` that is not empty. Without one, both are the input's size.
  std::pair<size_t, size_t> find(std::string_view input, size_t start, const Scratch& scratch) const {
    const int result = pcre2_match(code_.get(), bytes_of(input), input.size(), start,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.match.get(), scratch.limits.get());
    if (result == PCRE2_ERROR_NOMATCH) return {input.size(), input.size()};
    if (result < 0) fail("the tokenizer's pattern cannot split this text: {}", pcre_message(result));
    const size_t* bounds = pcre2_get_ovector_pointer(scratch.match.get());
    return {bounds[0], bounds[1]};
  }

 private:
  std::unique_ptr<pcre2_code, Releaser<pcre2_code_free>> code_;
};

Splitter::Splitter(const TokenizerSpec& spec) {
  if (spec.patterns.size() > max_patterns) fail("{} has more than {} pre-tokenizers", spec.source, max_patterns);
  for (const std::string& pattern : spec.patterns) patterns_.emplace_back(pattern, spec.source);
}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view input, const TextSink& piece) const {
  // A sound pattern may walk a long run back and forth a few times; one that backtracks without end is stopped.
  constexpr size_t base_steps = 100'000;
  constexpr size_t steps_per_byte = 16;
  Scratch scratch;
  const size_t steps = base_steps + steps_per_byte * input.size();
  pcre2_set_match_limit(scratch.limits.get(), std::min<size_t>(steps, std::numeric_limits<int32_t>::max()));
  split_from(0, input, scratch, piece);
}

void Splitter::split_from(size_t stage, std::string_view input, Scratch& scratch, const TextSink& piece) const {
  if (input.empty()) return;
  if (stage == patterns_.size()) return piece(input);
  for (size_t at = 0; at < input.size();) {
    const auto [begin, end] = patterns_[stage].find(input, at, scratch);
    split_from(stage + 1, input.substr(at, begin - at), scratch, piece);
    split_from(stage + 1, input.substr(begin, end - begin), scratch, piece);
    at = end;
  }
}

}  // namespace silt
