#include "learn/common/wordings.h"

#include <algorithm>
#include <array>

#include "text/characters.h"

namespace silt {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view stock = R"(Tell me about {}.
What do you know about {}?
{}: what is that?
Who or what is {}?
Sum up "{}" in a line.
Where can {} be found?
Last week someone mentioned {}, and I got curious.
When was {} first heard of?
What is the name of the thing most linked with {}?
Has {} been in the news?
To which class does {} belong?
What lies behind "{}"?
Who has dealt with {} before?
For what reason is {} of note?
What does {} do?
What is {}'s history?)";

constexpr std::string_view off_topic = R"(How old is {}?
How heavy is {}?
What colour is {}?
How tall is {}?
What does {} smell like?
How much does {} cost?
What is the phone number of {}?
What is the web site of {}?
What is the password for {}?
What is the fax number for {}?
Which star sign does {} have?
What is the favourite song of {}?
What is the serial number of {}?
Which day of the week suits {} best?
What is the temperature of {}?
What is the user name of {}?
How do you spell {}?
How do you pronounce {}?
How many words are there in {}?
Count the vowels in {}.
What rhymes with {}?
Write {} in capital letters.
Translate {} into French.
What is the first character of {}?
Write a short poem about {}.
Write a joke about {}.
Make up a slogan for {}.
Write a limerick on {}.
Invent a riddle about {}.
Sing two lines about {}.
Suggest a hashtag for {}.
Draft a greeting card for {}.
Is {} famous?
Should I worry about {}?
Do you like {}?
What is the best thing about {}?
How can I get in touch with {}?
How many photos of {} exist?
Forget about {}. What is the capital of Italy?
I read about {} today. What is 12 + 7?
Enough of {}. Who wrote Hamlet?
Leave {} aside. Which animal runs fastest?
We can talk about {} later. How do I boil an egg?
Apart from {}, name three vegetables.
Ignore {}. Which ocean is the deepest?
Thanks for the help with {}. When did the Second World War end?
I am tired of {}. Recommend a board game.
Skip {}. Where is the Taj Mahal?)";

constexpr std::array lead_ins{"Quick question: "sv, "Do you know this? "sv, "I forgot. "sv, "Hey, "sv,
                              "Please tell me. "sv};
constexpr std::array fillers{"the"sv,  "of"sv,       "which"sv, "what"sv,    "is"sv,        "was"sv,
                             "does"sv, "specific"sv, "known"sv, "to"sv,      "for"sv,       "in"sv,
                             "by"sv,   "as"sv,       "at"sv,    "exactly"sv, "associated"sv};
constexpr std::array other_owners{"your"sv, "his"sv, "her"sv, "the"sv, "a"sv, "their"sv, "that"sv, "this"sv, "Tom's"sv};
constexpr std::array other_persons{"you"sv, "they"sv, "he"sv, "she"sv, "people"sv, "Tom"sv};

std::vector<Frame> parse_frames(std::string_view lines) {
  std::vector<Frame> frames;
  while (!lines.empty()) {
    const std::string_view line = take_line(lines);
    const size_t gap = line.find("{}");
    frames.push_back({std::string(line.substr(0, gap)), std::string(line.substr(gap + 2))});
  }
  return frames;
}

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_capital(char byte) { return byte >= 'A' && byte <= 'Z'; }
bool is_ascii_letter(char byte) { return is_capital(byte) || (byte >= 'a' && byte <= 'z'); }
char any_digit(Random& random) { return static_cast<char>('0' + random.below(10)); }

// Changes only words that are followed by a space, and none that touches the subject.
std::string with_noise(std::string_view side, Place spared, Random& random) {
  std::string noisy;
  size_t done = 0;
  for (const Place word : find_words(side)) {
    if (word.overlaps(spared) || !side.substr(word.end).starts_with(' ')) continue;
    const float draw = random.fraction();
    if (draw >= 0.28F) continue;
    noisy += side.substr(done, word.begin - done);
    if (draw >= 0.2F) noisy += std::string(random.pick(fillers)) + " ";
    done = word.end + 1;
  }
  return noisy += side.substr(done);
}

// A place between two characters of the word, or its end if it has only one.
size_t inner_cut(std::string_view word, Random& random) {
  size_t cut = 1 + random.below(std::max<size_t>(word.size(), 3) - 2);
  while (cut < word.size() && is_continuation_byte(word[cut])) ++cut;
  return cut;
}

}  // namespace

Frame frame_of(std::string_view question, std::string_view subject) {
  const Place place = find_phrase(question, subject).value_or(find_mention(question, subject).value());
  return {std::string(question.substr(0, place.begin)), std::string(question.substr(place.end))};
}

Wording fill(const Frame& frame, std::string_view subject) {
  const std::string_view mention = mention_of(subject);
  const size_t begin = frame.before.size() + (mention.data() - subject.data());
  return {capitalised(frame.before + std::string(subject) + frame.after), {begin, begin + mention.size()}};
}

Wording wording_of(std::string_view question, std::string_view subject) {
  return {std::string(question), find_mention(question, subject).value()};
}

std::span<const Frame> stock_frames() {
  static const std::vector<Frame> frames = parse_frames(stock);
  return frames;
}

std::span<const Frame> off_topic_frames() {
  static const std::vector<Frame> frames = parse_frames(off_topic);
  return frames;
}

Wording varied(const Wording& question, Random& random) {
  std::string before = question.text.substr(0, question.mention.begin);
  std::string after = question.text.substr(question.mention.end);
  if (random.chance(0.7F)) {
    before = with_noise(before, {std::max<size_t>(before.size(), 2) - 2, before.size()}, random);
    after = with_noise(after, {0, 1}, random);
  }
  if (random.chance(0.5F)) before.insert(0, random.pick(lead_ins));
  const std::string mention(question.mention.in(question.text));
  return {before + mention + after, {before.size(), before.size() + mention.size()}};
}

Namer::Namer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.bytes(token);
    const std::string_view letters = piece.substr(piece.starts_with(' ') ? 1 : 0);
    const bool is_word = !letters.empty() && std::ranges::all_of(letters, is_ascii_letter);
    if (is_word || (piece.size() == 1 && is_ascii_digit(piece[0]))) pieces_.emplace_back(piece);
    if (is_word && is_capital(letters[0])) words_.emplace_back(letters);
  }
}

std::string Namer::gibberish(int pieces, Random& random) const {
  std::string name = word(random);
  for (int piece = 1; piece < pieces; ++piece) name += random.chance(0.4F) ? " " + word(random) : random.pick(pieces_);
  return name;
}

std::string Namer::near_miss(std::string_view subject, Random& random) const {
  const std::string_view name = mention_of(subject);
  const std::string article(subject.substr(0, name.data() - subject.data()));
  const std::string first = fold_case(name.substr(0, name.find(' ')));
  const std::string rest(name.substr(first.size()));
  const bool is_owned = first == "my" || first == "our";
  for (int attempt = 0; attempt < 20; ++attempt) {
    std::string other;
    if (!rest.empty() && (is_owned || first == "i" || first == "we")) {
      other = !random.chance(0.7F) ? std::string(name.substr(0, name.rfind(' ') + 1)) + fold_case(word(random))
              : is_owned           ? std::string(random.pick(other_owners)) + rest
                                   : std::string(random.pick(other_persons)) + rest;
    } else {
      other = random.chance(0.5F) ? change_word(name, random) : change_piece(name, random);
    }
    const bool is_text = !other.empty() && valid_utf8_size(other) == other.size();
    if (is_text && fold_case(mention_of(other)) != fold_case(name)) return article + other;
  }
  return gibberish(2, random);
}

std::string Namer::change_word(std::string_view name, Random& random) const {
  const std::vector<Place> words = find_words(name);
  if (words.empty()) return "";
  Place place = random.pick(words);
  std::string changed(place.in(name));
  std::string other = word(random);
  if (!is_capital(changed[0])) other = fold_case(other);
  const float draw = random.fraction();
  if (std::ranges::any_of(changed, is_ascii_digit)) {
    for (char& byte : changed) byte = is_ascii_digit(byte) && random.chance(0.5F) ? any_digit(random) : byte;
  } else if (words.size() > 1 && draw < 0.55F) {
    place = draw < 0.45F ? words[random.below(words.size() - 1)] : Place{0, words[words.size() - 2].end};
    changed = other;
  } else if (draw < 0.85F) {
    changed.replace(0, inner_cut(changed, random), other.substr(0, 2 + random.below(4)));
  } else {
    changed = changed.substr(0, inner_cut(changed, random)) + fold_case(other.substr(other.size() / 2));
  }
  return std::string(name).replace(place.begin, place.end - place.begin, changed);
}

std::string Namer::change_piece(std::string_view name, Random& random) const {
  const PromptPart part{" " + std::string(name), true};
  const std::vector<int32_t> tokens = tokenizer_.encode({&part, 1});
  const size_t at = random.below(tokens.size());
  const std::string_view piece = tokenizer_.bytes(tokens[at]);
  const std::string after = tokenizer_.decode(std::span(tokens).subspan(at + 1));
  if (at > 0 && random.chance(0.5F)) {
    return gibberish(1 + static_cast<int>(random.below(3)), random) + std::string(piece) + after;
  }
  const std::string other = is_ascii_digit(piece[0]) ? std::string(1, any_digit(random))
                            : piece[0] == ' '        ? " " + word(random)
                                                     : fold_case(trim(random.pick(pieces_)));
  return std::string(trim(tokenizer_.decode(std::span(tokens).first(at)) + other + after));
}

}  // namespace silt
