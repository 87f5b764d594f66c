#include "learn/common/wordings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "learn/common/corpus.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

// Truncation stemming: endings are cut off without knowing the language.
std::string stem(const std::string& word) {
  constexpr int letters = 5;
  size_t end = 0;
  for (int count = 0; count < letters && end < word.size(); ++count) end += character_at(word, end).size;
  return word.substr(0, end);
}

std::set<std::string> stems(std::string_view whole) {
  std::set<std::string> all;
  for (const std::string& word : folded_words(whole)) all.insert(stem(word));
  return all;
}

bool is_rare(std::string_view word) { return corpus().is_rare(fold_case(word)); }

void replace(std::string& whole, Place place, std::string_view other) {
  whole.replace(place.begin, place.end - place.begin, other);
}

void erase_word(std::string& whole, Place word) {
  if (word.begin > 0 && whole[word.begin - 1] == ' ') --word.begin;
  replace(whole, word, "");
}

std::string other_word(std::string word, Random& random) {
  if (!has_digit(word)) return random.pick(is_capitalised(word) ? corpus().names : corpus().nouns);
  for (const std::string old = word; word == old;) {
    for (char& byte : word) {
      if (byte >= '0' && byte <= '9' && random.chance(0.5F)) byte = static_cast<char>('0' + random.below(10));
    }
  }
  return word;
}

size_t middle_of(std::string_view word) {
  size_t middle = word.size() / 2;
  while (middle > 0 && is_continuation_byte(word[middle])) --middle;
  return middle;
}

// Runs of two or three rare words with capitals.
std::vector<std::vector<Place>> full_names(std::string_view whole) {
  std::vector<std::vector<Place>> names;
  for (const Place word : find_words(whole)) {
    if (!is_capitalised(word.in(whole)) || !is_rare(word.in(whole))) continue;
    if (names.empty() || Place{names.back().back().end, word.begin}.in(whole) != " ") names.emplace_back();
    names.back().push_back(word);
  }
  std::erase_if(names, [](const std::vector<Place>& name) { return name.size() < 2 || name.size() > 3; });
  return names;
}

// The places of a question's rare words that the source has too.
std::vector<Place> shared_words(std::string_view question, std::string_view source) {
  const std::vector<std::string> own = folded_words(source);
  std::vector<Place> shared = find_words(question);
  std::erase_if(shared, [&](Place word) {
    return !is_rare(word.in(question)) || std::ranges::count(own, fold_case(word.in(question))) == 0;
  });
  return shared;
}

std::string with_other_words(std::string question, std::vector<Place> words, Random& random) {
  std::ranges::sort(words, std::greater{}, &Place::begin);
  for (const Place word : words) replace(question, word, other_word(std::string(word.in(question)), random));
  return words.empty() ? "" : question;
}

// Up to five of a question's first words, as long as they are common ones.
std::string common_opening(std::string_view question, Random& random) {
  const std::vector<Place> words = find_words(question);
  size_t end = 0;
  const size_t most = std::min<size_t>(1 + random.below(5), words.size());
  for (size_t at = 0; at < most && !is_rare(words[at].in(question)); ++at) end = words[at].end;
  return std::string(question.substr(0, end));
}

}  // namespace

float specificity(std::string_view question, const Fact& fact) {
  const std::set<std::string> own = stems(fact.text);
  const std::set<std::string> around = stems(fact.heading + " " + fact.before);
  const std::vector<std::string> words = folded_words(question);
  float sum = 0;
  for (const std::string& word : std::set(words.begin(), words.end())) {
    if (!corpus().is_rare(word)) continue;
    sum += corpus().rarity(word) * (own.contains(stem(word)) ? 1.F : around.contains(stem(word)) ? 0.5F : 0.F);
  }
  return sum;
}

bool shares_rare_word(std::string_view a, std::string_view b, float one_in) {
  const std::set<std::string> others = stems(b);
  return std::ranges::any_of(folded_words(a), [&](const std::string& word) {
    return corpus().rarity(word) > std::log(one_in) && others.contains(stem(word));
  });
}

std::string key_phrase(std::string_view whole, Random& random) {
  constexpr size_t longest = 3;  // words
  const std::vector<Place> words = find_words(whole);
  std::vector<size_t> rare;
  for (size_t at = 0; at < words.size(); ++at) {
    if (is_rare(words[at].in(whole))) rare.push_back(at);
  }
  if (rare.empty()) return std::string(words.empty() ? whole : random.pick(words).in(whole));
  const auto joins_next = [&](size_t at) {
    const std::string_view word = words[at].in(whole);
    const std::string_view next = words[at + 1].in(whole);
    return is_rare(word) && is_rare(next) && is_capitalised(word) == is_capitalised(next) &&
           trim(Place{words[at].end, words[at + 1].begin}.in(whole)).empty();
  };
  size_t first = random.pick(rare);
  size_t last = first;
  while (last + 1 < words.size() && last - first + 1 < longest && joins_next(last)) ++last;
  while (first > 0 && last - first + 1 < longest && is_capitalised(words[first].in(whole)) && joins_next(first - 1))
    --first;
  return std::string(Place{words[first].begin, words[last].end}.in(whole));
}

std::string first_full_name(std::string_view whole) {
  const std::vector<std::vector<Place>> names = full_names(whole);
  return std::string(names.empty() ? "" : Place{names.front().front().begin, names.front().back().end}.in(whole));
}

std::string content_word(std::string_view whole, Random& random) {
  constexpr float least_rarity = 4;  // nats
  std::vector<Place> words = find_words(whole);
  std::erase_if(words, [&](Place place) {
    const std::string word(place.in(whole));
    return word.size() < 4 || is_capitalised(word) || has_digit(word) || corpus().rarity(word) < least_rarity;
  });
  return std::string(words.empty() ? "" : random.pick(words).in(whole));
}

std::string with_slip(std::string words, Random& random) {
  std::vector<size_t> spots;
  const auto is_letter = [&](size_t at) { return words[at] >= 'a' && words[at] <= 'z'; };
  for (size_t at = 1; at + 1 < words.size(); ++at) {
    if (words[at - 1] != ' ' && is_letter(at) && is_letter(at + 1)) spots.push_back(at);
  }
  if (spots.empty()) return words;
  const size_t at = random.pick(spots);
  if (random.chance(0.25F)) return words.erase(at, 1);
  std::swap(words[at], words[at + 1]);
  return words;
}

std::string noised(std::string question, Random& random) {
  const std::vector<Place> words = find_words(question);
  if (words.size() > 3 && random.chance(0.25F)) erase_word(question, words[1 + random.below(words.size() - 2)]);
  if (random.chance(0.15F)) question = with_slip(std::move(question), random);
  const float style = random.fraction();
  if (style < 0.25F && question.size() > 1 && question.ends_with('?')) question.pop_back();
  return style < 0.35F ? fold_case(question) : question;
}

std::string with_other_name(std::string question, const Fact& fact, Random& random) {
  const std::string source = fact.before + "\n" + fact.text;
  for (const std::vector<Place>& name : full_names(source)) {
    const std::array forms{Place{name.front().begin, name.back().end}, name.front(), name.back()};
    const std::string_view form = random.pick(forms).in(source);
    const std::vector<Place> words = find_words(question);
    const auto is_part = [&](Place word) {
      return std::ranges::any_of(name, [&](Place part) { return part.in(source) == word.in(question); });
    };
    const auto first = std::ranges::find_if(words, is_part);
    if (first != words.end())
      replace(question, {first->begin, std::prev(std::find_if_not(first, words.end(), is_part))->end}, form);
  }
  return question;
}

std::string keyword_question(const Fact& fact, Random& random) {
  const std::string& model = random.pick(fact.questions);
  const std::vector<Place> opening = find_words(model);
  std::string question =
      opening.empty() ? "" : model.substr(0, opening[random.below(std::min<size_t>(2, opening.size()))].end);
  const bool by_title = random.chance(0.6F);
  const std::vector<Place> words =
      find_words(std::string_view(fact.text).substr(0, by_title ? fact.text.find('\n') : std::string::npos));
  const size_t count = std::min(words.size(), 7 + random.below(7));
  const size_t first = random.below(words.size() - count + 1);
  for (size_t at = first; at < first + count; ++at) {
    if (random.chance(0.25F)) continue;
    if (at == 0 || words[at - 1].end < words[at].begin) question += ' ';
    question += words[at].in(fact.text);
  }
  return question + "?";
}

std::string cloze_question(const Fact& fact, Random& random) {
  std::string rest = fact.text;
  const std::optional<Place> gap = find_phrase(rest, key_phrase(rest, random));
  if (gap && gap->end - gap->begin < rest.size() / 2) replace(rest, *gap, "");
  const std::vector<Place> words = find_words(rest);
  std::vector<std::string> kept;
  if (!fact.before.empty() && random.chance(0.7F)) kept.push_back(key_phrase(fact.before, random));
  const size_t count = std::min(words.size(), 3 + random.below(7));
  const size_t first = random.below(words.size() - count + 1);
  for (size_t at = first; at < first + count; ++at) {
    const bool is_attached = at > first && words[at - 1].end == words[at].begin && !kept.empty();
    if (is_attached)
      kept.back() += words[at].in(rest);
    else if (random.chance(0.85F))
      kept.emplace_back(words[at].in(rest));
  }
  if (random.chance(0.5F))
    std::ranges::rotate(kept, kept.begin() + static_cast<ptrdiff_t>(random.below(kept.size() + 1)));
  if (!fact.heading.empty() && random.chance(0.2F)) kept.push_back(key_phrase(fact.heading, random));
  std::string question = common_opening(random.pick(random.chance(0.5F) ? fact.questions : corpus().questions), random);
  for (const std::string& word : kept) question += (question.empty() ? "" : " ") + word;
  return question + "?";
}

std::vector<const Frame*> other_relations(std::span<const Fact> facts) {
  constexpr float least_share = 0.08F;  // of a fact's questions; a few always stray from it
  std::map<std::string, float> shares;
  for (const Fact& fact : facts) {
    for (const std::string& own : stems(fact.text + " " + fact.heading)) shares[own] += 1;
    for (const std::string& question : fact.questions) {
      for (const std::string& own : stems(question)) shares[own] += 1.F / static_cast<float>(fact.questions.size());
    }
  }
  const auto is_own = [&](const std::string& word) {
    return corpus().is_rare(word) && shares[stem(word)] > least_share;
  };
  std::vector<const Frame*> frames;
  for (const Frame& frame : corpus().relations) {
    if (std::ranges::none_of(folded_words(frame.around(" ")), is_own)) frames.push_back(&frame);
  }
  return frames;
}

// Frames that open as the fact's questions do are the hardest to tell from them.
std::string spliced_question(const Fact& fact, std::string_view name, Random& random) {
  constexpr int attempts = 8;
  const Frame* frame = nullptr;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const std::vector<std::string> words = folded_words(random.pick(fact.questions));
    const auto alike = words.empty() ? corpus().short_frames.end() : corpus().short_frames.find(words.front());
    const bool takes_alike = alike != corpus().short_frames.end() && random.chance(0.7F);
    frame = takes_alike ? &corpus().frames[random.pick(alike->second)] : &random.pick(corpus().frames);
    if (!shares_rare_word(frame->around(" "), fact.text)) break;
  }
  return frame->around(name);
}

std::string swapped_question(const std::string& question, std::string_view source, Random& random) {
  std::vector<Place> shared = shared_words(question, source);
  if (shared.empty()) return "";
  random.shuffle(shared);
  const auto rarity = [&](Place word) { return corpus().rarity(fold_case(word.in(question))); };
  if (shared.size() > 1 && rarity(shared[1]) > rarity(shared[0])) std::swap(shared[0], shared[1]);
  const bool just_one = random.chance(0.5F);
  shared.resize(just_one ? 1 : std::max<size_t>(1, (shared.size() + random.below(2)) / 2));
  return with_other_words(question, std::move(shared), random);
}

std::string question_on_strangers(const std::string& question, std::string_view source, Random& random) {
  std::vector<Place> shared = shared_words(question, source);
  std::erase_if(shared,
                [&](Place word) { return !is_capitalised(word.in(question)) && !has_digit(word.in(question)); });
  return with_other_words(question, std::move(shared), random);
}

std::string near_miss(std::string name, Random& random) {
  const std::vector<Place> words = find_words(name);
  if (words.empty()) return name + random.pick(corpus().nouns);
  // A router reads a subject's last token, so the words before the last are the ones that it would overlook.
  const Place place = words[random.below(words.size() > 1 && random.chance(0.5F) ? words.size() - 1 : words.size())];
  const std::string word(place.in(name));
  std::string other = other_word(word, random);
  const float kind = has_digit(word) ? 1 : random.fraction();
  if (kind < 0.15F && place.end < words.back().end) {
    name.erase(0, words.back().begin);  // the ending alone, after another word
    return other + " " + name;
  }
  if (kind < 0.3F && word.size() > 3)
    other = word.substr(0, middle_of(word)) + other.substr(middle_of(other));
  else if (kind < 0.45F && word.size() > 3)
    other = other.substr(0, middle_of(other)) + word.substr(middle_of(word));
  replace(name, place, fold_case(other) == fold_case(word) ? other + other : other);
  return name;
}

}  // namespace silt
