#include "text/sentences.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/characters.h"
#include "text/markdown.h"

namespace silt {
namespace {

// Word lists have a space on both sides of each word.
constexpr std::string_view openers =
    " the a an my our your his her its their this that these those he she it we they you there every each ";
constexpr std::string_view joiners =
    " the a an of in on at to by for from with and or as is are was were called named my our ";
constexpr std::string_view never_last = " e.g i.e cf vs viz approx incl mr mrs ms prof ";
constexpr std::string_view seldom_last =
    " dr st mt ft sr jr gen col capt lt sgt rev hon sen gov pres messrs mme ave rd dept univ bros ";
constexpr std::string_view before_numbers =
    " no nos fig vol p pp ch sec art ca est ext tel rm apt jan feb mar apr jun jul aug sep sept oct nov dec ";
constexpr std::string_view numbered_things =
    " war part phase type class chapter volume act level stage grade book tier elizabeth charles james george henry "
    "edward richard william mary francis louis napoleon peter paul alexander nicholas frederick ";
constexpr std::string_view adverbs =
    " also always never often still just once really usually now already too actually currently ";

bool listed(std::string_view list, std::string_view word) {
  return !word.empty() && list.find(" " + ascii_lower(word) + " ") != std::string_view::npos;
}

bool is_letter(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_MC;
}
bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }
bool is_alphanumeric(char32_t code) { return is_letter(code) || is_digit(code); }
bool is_one_of(char32_t code, std::u32string_view codes) { return codes.find(code) != std::u32string_view::npos; }

char32_t first_code(std::string_view word) { return word.empty() ? 0 : character_at(word, 0).code; }
char32_t last_code(std::string_view word) { return word.empty() ? 0 : character_before(word, word.size()).code; }
bool is_capitalised(std::string_view word) { return utf8proc_isupper(static_cast<int32_t>(first_code(word))) != 0; }

// Without the quotes, brackets and emphasis around it.
std::string_view bare(std::string_view word) {
  while (is_one_of(first_code(word), U"\"'“‘«„([*_")) word.remove_prefix(character_at(word, 0).size);
  while (is_one_of(last_code(word), U"\"'”’»)]*_")) word.remove_suffix(character_before(word, word.size()).size);
  return word;
}

bool ends_with_stop(std::string_view word) { return is_one_of(last_code(bare(word)), U".!?…。！？"); }

// "J", "U.S", "Ph.D", "p.m"
bool is_initials(std::string_view stem) {
  if (stem.empty() || !is_letter(last_code(stem))) return false;
  stem.remove_suffix(character_before(stem, stem.size()).size);
  return stem.empty() || (stem.ends_with('.') && stem.size() <= 6);
}

bool ends_sentence(std::string_view word, std::string_view next) {
  if (!ends_with_stop(word)) return false;
  word = bare(word);
  next = bare(next);
  if (is_one_of(last_code(word), U"。！？")) return true;
  const bool small = utf8proc_islower(static_cast<int32_t>(first_code(next))) != 0;
  if (!word.ends_with('.') || word.ends_with("..")) return !small;
  const std::string_view stem = word.substr(0, word.size() - 1);
  const bool opens = listed(openers, next) || next == "I" || next == "i";
  if (listed(never_last, stem)) return false;
  if (listed(seldom_last, stem) || is_initials(stem)) return opens && !small;
  if (is_digit(first_code(next))) return !listed(before_numbers, stem);
  return opens || !small;
}

// Chinese and Japanese put no space after a stop, so a stop ends a word too.
std::vector<std::string_view> split_words(std::string_view line) {
  std::vector<std::string_view> words;
  size_t start = 0;
  for (size_t at = 0; at < line.size();) {
    const auto [code, size] = character_at(line, at);
    const bool space = is_space(code) && code != 0xA0;
    if (space || is_one_of(code, U"。！？")) {
      const size_t end = space ? at : at + size;
      if (end > start) words.push_back(line.substr(start, end - start));
      start = at + size;
    }
    at += size;
  }
  if (start < line.size()) words.push_back(line.substr(start));
  return words;
}

// Tells a line that the writer ended from one that was wrapped at `width`.
bool ends_by_choice(std::string_view line, std::string_view next_line, size_t width, bool punctuated) {
  const std::string_view last = bare(line.substr(line.rfind(' ') + 1));
  const std::string_view next = bare(next_line.substr(0, next_line.find(' ')));
  if (last.ends_with(',') || listed(joiners, last)) return false;
  const std::string_view stem = last.substr(0, last.size() - 1);
  if (last.ends_with('.') && (listed(never_last, stem) || listed(seldom_last, stem))) return false;
  const bool had_room = line.size() + 1 + next.size() < width;
  if (!is_capitalised(next)) return had_room && (!punctuated || ends_with_stop(last));
  return had_room || !punctuated || listed(openers, next);
}

void add_sentences(std::string_view run, std::vector<std::string>& sentences) {
  const std::string plain = without_inline_markup(run);
  const std::vector<std::string_view> words = split_words(plain);
  std::string sentence;
  bool has_content = false;
  for (size_t index = 0; index < words.size(); ++index) {
    sentence.append(sentence.empty() ? "" : " ").append(words[index]);
    has_content = has_content || is_alphanumeric(first_code(bare(words[index])));
    if (index + 1 < words.size() && !ends_sentence(words[index], words[index + 1])) continue;
    if (std::exchange(has_content, false)) sentences.push_back(sentence);
    sentence.clear();
  }
}

// A word with the text before it. Joined by ' - / . @ or _, letters and digits stay one word, as in "I'm" or "I/O".
struct Word {
  std::string_view gap;
  std::string_view letters;
};

// The last has no letters.
std::vector<Word> sentence_words(std::string_view sentence) {
  const auto code_at = [&](size_t at) { return first_code(sentence.substr(at)); };
  std::vector<Word> words;
  for (size_t at = 0; words.empty() || !words.back().letters.empty();) {
    const size_t gap = at;
    while (at < sentence.size() && !is_alphanumeric(code_at(at))) at += character_at(sentence, at).size;
    const size_t start = at;
    while (at < sentence.size()) {
      const auto [code, size] = character_at(sentence, at);
      if (!is_alphanumeric(code) && !(is_one_of(code, U"'’-/.@_") && is_alphanumeric(code_at(at + size)))) break;
      at += size;
    }
    words.push_back({sentence.substr(gap, start - gap), sentence.substr(start, at - start)});
  }
  return words;
}

class PersonTurner {
 public:
  explicit PersonTurner(std::string_view sentence) : words_(sentence_words(sentence)) {}

  std::string turn() const {
    std::string result;
    bool quoted = false;
    for (size_t index = 0; index < words_.size(); ++index) {
      const auto [gap, letters] = words_[index];
      for (size_t at = 0; at < gap.size(); at += character_at(gap, at).size) {
        quoted = quoted != is_one_of(character_at(gap, at).code, U"\"“”«»");
      }
      const std::string_view stem = letters.substr(0, std::min(letters.find('\''), letters.find("’")));
      std::string word(quoted ? "" : replacement(index, stem));
      if (word.empty()) {
        word = letters;
      } else {
        if (starts_sentence(index) && is_capitalised(stem)) word[0] += 'A' - 'a';
        word += letters.substr(stem.size());
        if (stem.size() < letters.size() && word.ends_with('m')) word.replace(word.size() - 1, 1, "re");
      }
      result.append(gap).append(word);
    }
    return result;
  }

 private:
  // The neighbour, if nothing but a space lies between.
  std::string_view before(size_t index) const {
    return index > 0 && words_[index].gap == " " ? words_[index - 1].letters : "";
  }
  std::string_view after(size_t index) const { return words_[index + 1].gap == " " ? words_[index + 1].letters : ""; }

  bool starts_sentence(size_t index) const {
    return index == 0 || words_[index].gap.find_first_of(".!?\n") != std::string_view::npos;
  }

  // As opposed to a numeral or an initial.
  bool is_pronoun_i(size_t index) const {
    if (ascii_lower(words_[index].letters) != "i") return false;
    if (words_[index + 1].gap.starts_with('.') && is_capitalised(words_[index + 1].letters)) return false;
    if (listed(numbered_things, before(index))) return false;
    const bool no_verb = after(index).empty() || listed(" is has of ", after(index));
    return !is_capitalised(before(index)) || starts_sentence(index - 1) || !no_verb;
  }

  bool agrees_with_i(size_t index) const {
    if (listed(" i ", after(index)) && is_pronoun_i(index + 1)) return true;
    if (listed(adverbs, before(index))) --index;
    return !before(index).empty() && is_pronoun_i(index - 1);
  }

  // Empty if the word stays.
  std::string_view replacement(size_t index, std::string_view stem) const {
    using Pair = std::pair<std::string_view, std::string_view>;
    static constexpr auto pronouns = std::to_array<Pair>({{" me we us ", "you"},
                                                          {" my our ", "your"},
                                                          {" mine ours ", "yours"},
                                                          {" myself ", "yourself"},
                                                          {" ourselves ", "yourselves"}});
    if (stem == "I" || stem == "i") return stem != words_[index].letters || is_pronoun_i(index) ? "you" : "";
    if (listed(" am ", stem)) return agrees_with_i(index) ? "are" : "";
    if (listed(" was ", stem)) return agrees_with_i(index) ? "were" : "";
    if (listed(" wasn ", stem)) return agrees_with_i(index) ? "weren" : "";
    if (stem == "US" || (is_capitalised(stem) && !starts_sentence(index))) return "";
    if (listed(" mine ", stem) && !before(index).empty() && !listed(" is are was were be of not ", before(index))) {
      return "";
    }
    const auto* found = std::ranges::find_if(pronouns, [&](const Pair& pair) { return listed(pair.first, stem); });
    return found == pronouns.end() ? "" : found->second;
  }

  std::vector<Word> words_;
};

}  // namespace

std::vector<std::string> split_sentences(std::string_view prose) {
  std::vector<std::string> sentences;
  for (const Paragraph& lines : find_paragraphs(prose)) {
    const size_t width = std::ranges::max(lines, {}, &std::string::size).size();
    const bool punctuated = ends_with_stop(lines.back());
    std::string run;
    for (size_t index = 0; index < lines.size(); ++index) {
      run.append(lines[index]).append(" ");
      if (index + 1 < lines.size() && !ends_by_choice(lines[index], lines[index + 1], width, punctuated)) continue;
      add_sentences(std::exchange(run, {}), sentences);
    }
  }
  return sentences;
}

std::string turn_person(std::string_view sentence) { return PersonTurner(sentence).turn(); }

}  // namespace silt
