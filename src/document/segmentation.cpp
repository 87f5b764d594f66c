#include "document/segmentation.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t max_span_bytes = 300;  // a bracket or quote that stays open longer protects nothing
constexpr size_t max_word_bytes = 80;   // that are looked at on either side of a stop
constexpr size_t short_word = 3;        // letters; the commonest words of a language are its shortest

// Where the code span, bracket or quotation that opens at `at` ends. `at` if none does.
size_t span_end(std::string_view prose, size_t at) {
  constexpr std::u32string_view opening = U"(（「『“„«\"";
  constexpr std::u32string_view closing = U")）」』”“»\"";
  const auto [code, size] = character_at(prose, at);
  const std::string_view rest = prose.substr(at, max_span_bytes);
  if (code == '`') {
    const std::string_view ticks = rest.substr(0, rest.find_first_not_of('`'));
    const size_t end = rest.find(ticks, ticks.size());
    return end == rest.npos ? at : at + end + ticks.size();
  }
  const size_t kind = opening.find(code);
  if (kind == opening.npos || (code == '"' && at > 0 && prose[at - 1] != ' ')) return at;
  const std::string closer = to_utf8(closing[kind]);
  const size_t end = rest.find(closer, size);
  return end == rest.npos ? at : at + end + closer.size();
}

// In lower case and without its accent.
char32_t base_letter(char32_t code) {
  std::array<utf8proc_int32_t, 4> parts{};
  utf8proc_decompose_char(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)), parts.data(), parts.size(),
                          UTF8PROC_DECOMPOSE, nullptr);
  return static_cast<char32_t>(parts[0]);
}

bool is_vowel(char32_t code) { return is_one_of(base_letter(code), U"aeiouyæøœıəаеиоуыэюяієαεηιουω"); }

// How much the word before a full stop looks like an abbreviation.
enum class Doubt : uint8_t {
  none,
  slight,    // "dog", "sog", "проф"
  possible,  // "Prof", "Oslo", or the ordinal of "am 3. Oktober"
  likely,    // "J", "U.K", "Dr", "Sra", "inkl"
};

Doubt doubt_of_letters(std::u32string_view word) {
  if (!is_upper(word[0]) && !is_lower(word[0])) return Doubt::none;
  if (word.size() == 1) return Doubt::likely;
  if (std::ranges::none_of(word, is_lower)) return word.size() == 2 ? Doubt::possible : Doubt::none;
  const auto vowels = std::ranges::count_if(word, is_vowel);
  const bool open = is_vowel(word.back());
  const bool cut_in_a_cluster = is_one_of(word.back(), U"lr") && is_one_of(word[word.size() - 2], U"bcdfgkptv");
  if (vowels == 0 || cut_in_a_cluster) return Doubt::likely;
  if (is_upper(word[0])) {
    if (word.size() == 2 || (vowels == 1 && open && word.size() <= 4)) return Doubt::likely;
    return word.size() <= 4 ? Doubt::possible : Doubt::none;
  }
  const size_t longest = word[0] < 0x370 ? 3 : 4;  // Latin has many more whole words of four letters
  return word.size() == 2 || (vowels == 1 && !open && word.size() <= longest) ? Doubt::slight : Doubt::none;
}

Doubt doubt_of(std::u32string_view word) {
  size_t longest_piece = 0;
  size_t pieces = 0;
  for (size_t start = 0; start <= word.size(); ++pieces) {
    const size_t end = std::min(word.find('.', start), word.size());
    longest_piece = std::max(longest_piece, end - start);
    start = end + 1;
  }
  if (longest_piece == 0) return Doubt::none;
  if (std::ranges::all_of(word, [](char32_t code) { return is_digit(code) || code == '.'; })) {
    return pieces <= 2 && longest_piece <= 2 ? Doubt::possible : Doubt::none;
  }
  if (!std::ranges::all_of(word, [](char32_t code) { return is_letter(code) || code == '.'; })) return Doubt::none;
  if (pieces > 1) return longest_piece <= 2 ? Doubt::likely : Doubt::none;
  return doubt_of_letters(word);
}

// The last word, or its last part if that follows a hyphen and is made of letters, as in "Dipl.-Ing".
std::u32string last_word(std::string_view words) {
  std::u32string word;
  for (size_t end = words.size(); end > 0 && words.size() - end < max_word_bytes;) {
    const auto [code, size] = character_before(words, end);
    const bool joint = is_one_of(code, U"-/–—") && !word.empty() && is_letter(word.back());
    if (is_space(code) || is_unspaced(code) || joint || is_one_of(code, U"([“„«¿¡")) break;
    word += code;
    end -= size;
  }
  while (!word.empty() && is_one_of(word.back(), opening_marks)) word.pop_back();
  std::ranges::reverse(word);
  return word;
}

std::u32string leading_letters(std::string_view words) {
  std::u32string word = to_codes(without_opening_marks(words.substr(0, max_word_bytes)));
  word.erase(std::ranges::find_if_not(word, is_letter), word.end());
  return word;
}

std::string_view first_two_words(std::string_view words) {
  words = words.substr(0, max_word_bytes);
  return words.substr(0, words.find(' ', words.find(' ') + 1));
}

// A doubtful stop is settled as in Punkt (Kiss and Strunk), by how the paragraph spells the next word elsewhere.
// Looking no further than the paragraph keeps an edit from changing other passages.
class SentenceFinder {
 public:
  explicit SentenceFinder(std::string_view prose) : prose_(trim(prose)) {
    for (size_t at = prose_.find(' '); at != prose_.npos; at = prose_.find(' ', at + 1)) {
      std::u32string word = leading_letters(prose_.substr(at + 1, 4 * (short_word + 2)));
      if (word.empty() || word.size() > short_word + 1 || !is_lower(word[0])) continue;
      word[0] = static_cast<char32_t>(utf8proc_toupper(static_cast<utf8proc_int32_t>(word[0])));
      common_words_.insert(std::move(word));
    }
  }

  std::vector<std::string_view> find() {
    std::vector<std::string_view> sentences;
    open_sentence(0);
    for (size_t at = 0, protected_end = 0; at < prose_.size();) {
      const auto [code, size] = character_at(prose_, at);
      if (at >= protected_end) protected_end = span_end(prose_, at);
      if (!is_one_of(code, spaced_stops) && !is_one_of(code, unspaced_stops)) {
        at = code == '`' ? std::max(protected_end, at + 1) : at + size;
        continue;
      }
      const size_t end = end_of_marks(at);
      if (end >= protected_end && end < prose_.size() && is_boundary(at, end)) {
        sentences.push_back(prose_.substr(start_, end - start_));
        open_sentence(end);
      }
      at = end;
    }
    if (start_ < prose_.size()) sentences.push_back(prose_.substr(start_));
    return sentences;
  }

 private:
  void open_sentence(size_t at) {
    start_ = prose_.size() - trim(prose_.substr(at)).size();
    first_words_.insert(leading_letters(prose_.substr(start_)));
    first_pairs_.insert(first_two_words(prose_.substr(start_)));
  }

  // Past further stops, closing quotes and a reference such as [12].
  size_t end_of_marks(size_t at) const {
    const bool unspaced = is_unspaced(character_at(prose_, at).code);
    while (at < prose_.size()) {
      const auto [code, size] = character_at(prose_, at);
      const size_t reference = code == '[' ? prose_.substr(at, max_reference_bytes).find(']') : prose_.npos;
      const bool closes = is_one_of(code, closing_marks) && !(unspaced && is_one_of(code, U"“‘"));
      if (reference == prose_.npos && !closes && !is_one_of(code, spaced_stops) && !is_one_of(code, unspaced_stops)) {
        break;
      }
      at += reference == prose_.npos ? size : reference + 1;
    }
    return at;
  }

  bool is_boundary(size_t stop, size_t end) const {
    const auto [code, size] = character_at(prose_, stop);
    const std::string_view sentence = prose_.substr(start_, stop - start_);
    const std::string_view rest = trim(prose_.substr(end));
    const char32_t next = first_code(without_opening_marks(rest.substr(0, max_word_bytes)));
    const bool bare = end == stop + size;
    if (sentence.empty() || is_one_of(first_code(rest), U",;:，、；")) return false;
    if (is_unspaced(code) || (code != '.' && is_unspaced(last_code(sentence)) && is_unspaced(next))) {
      const bool particle = next >= U'ぁ' && next <= U'ゖ';  // goes on after a quotation
      const bool decimal = code == U'．' && is_digit(last_code(sentence));
      return !decimal && (bare || !particle);
    }
    if (!is_space(character_at(prose_, end).code)) return false;
    const std::u32string word = last_word(sentence);
    const bool full_stop = code == '.' && (bare || prose_[stop + 1] == '[');
    const Doubt doubt = full_stop ? doubt_of(word) : Doubt::none;
    const std::u32string following = leading_letters(rest);
    if (is_lower(next)) return doubt != Doubt::likely && first_words_.contains(following);
    if (is_digit(next) && full_stop) {
      return doubt == Doubt::none && (word.size() > 6 || !std::ranges::all_of(word, is_letter));
    }
    if (doubt == Doubt::none) return true;
    const bool initial = following.size() == 1 && first_word(rest.substr(0, max_word_bytes)).ends_with('.');
    if (initial || sentence.substr(0, max_word_bytes).find(' ') == sentence.npos) return false;
    if (common_words_.contains(following)) return true;
    if (doubt == Doubt::likely) return false;
    const bool is_short = !following.empty() && following.size() <= short_word;
    if (first_pairs_.contains(first_two_words(rest)) || (is_short && first_words_.contains(following))) return true;
    return doubt == Doubt::slight && (following.size() <= short_word || first_words_.contains(following));
  }

  std::string_view prose_;
  size_t start_ = 0;
  std::set<std::u32string> common_words_;  // short words that occur in lower case, capitalised
  std::set<std::u32string> first_words_;
  std::set<std::string_view> first_pairs_;
};

// Places to cut, from the worst to the best.
enum class Cut : uint8_t { never, in_word, after_mark, in_span, between_words, comma, colon, semicolon, stop, line };

Cut cut_at(std::string_view sentence, size_t at) {
  const std::string_view left = sentence.substr(0, at);
  const char32_t before = last_code(left);
  const char32_t after = character_at(sentence, at).code;
  if (after == '\n') return Cut::line;
  if (is_mark(after) || is_space(before)) return Cut::never;
  if (!is_space(after) && !(is_unspaced(before) && (is_letter(after) || is_one_of(after, opening_marks)))) {
    return is_letter(before) || is_digit(before) ? Cut::in_word : Cut::after_mark;
  }
  if (before == '.' && (ends_with_abbreviation(left) || !is_upper(first_code(sentence.substr(at + 1))))) {
    return Cut::in_span;
  }
  if (is_one_of(before, spaced_stops) || is_one_of(before, unspaced_stops)) return Cut::stop;
  if (is_one_of(before, U";；")) return Cut::semicolon;
  if (is_one_of(before, U":：—–")) return Cut::colon;
  return is_one_of(before, U",，、،") ? Cut::comma : Cut::between_words;
}

// The strongest cut that leaves no scrap on either side, and of those the nearest to equal parts.
size_t find_cut(std::string_view sentence, size_t limit) {
  const size_t even = sentence.size() / ((sentence.size() + limit - 1) / limit);
  const size_t last = std::min(limit, sentence.size() - limit / 8);
  std::pair<Cut, ptrdiff_t> best = {Cut::never, PTRDIFF_MIN};
  size_t cut = character_at(sentence, 0).size;
  for (size_t at = 0, protected_end = 0; at <= last; at += character_at(sentence, at).size) {
    if (at >= limit / 5) {
      const Cut strength = std::min(cut_at(sentence, at), at < protected_end ? Cut::in_span : Cut::line);
      const std::pair<Cut, ptrdiff_t> rank = {strength, -std::abs(static_cast<ptrdiff_t>(at - even))};
      if (rank > best) {
        best = rank;
        cut = at;
      }
    }
    if (at >= protected_end) protected_end = span_end(sentence, at);
  }
  return cut;
}

}  // namespace

std::vector<std::string_view> find_sentences(std::string_view prose) { return SentenceFinder(prose).find(); }

std::vector<std::string_view> split_at_clauses(std::string_view sentence, size_t limit) {
  std::vector<std::string_view> parts;
  for (sentence = trim(sentence); !sentence.empty();) {
    const size_t cut = sentence.size() > limit ? find_cut(sentence, limit) : sentence.size();
    parts.push_back(trim(sentence.substr(0, cut)));
    sentence = trim(sentence.substr(cut));
  }
  return parts;
}

bool ends_with_abbreviation(std::string_view words) {
  return words.ends_with('.') && doubt_of(last_word(words.substr(0, words.size() - 1))) == Doubt::likely;
}

}  // namespace silt::document
