#include "learn/extract/reading.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/hash.h"
#include "learn/extract/choice.h"
#include "learn/extract/listing.h"
#include "learn/extract/worked_examples.h"
#include "text/characters.h"
#include "text/sentences.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t longest_text = 96;  // tokens of a sentence, a question or an answer
constexpr size_t longest_span = 8;   // words of a subject or an answer
constexpr int samples = 12;          // of questions, and again of rewordings
constexpr float temperature = 0.9F;
constexpr size_t part_size = 32;  // sentences
constexpr const char* no_fact = "it states no fact";

bool is_speaker(std::string_view word) { return word == "I" || fold_case(word) == "we"; }

// "In" is one, and "US" is not.
bool is_everyday_word(std::string_view word) {
  return word.find(' ') == std::string_view::npos && is_function_word(word) &&
         fold_case(word.substr(1)) == word.substr(1);
}

// The runs of words that end in a content word, and hold no part of a name without the rest.
std::vector<Place> spans_of(std::string_view sentence) {
  const std::vector<Place> words = find_words(sentence);
  const auto continues_name = [&](size_t at) {
    return at > 0 && at < words.size() && words[at - 1].end + 1 == words[at].begin &&
           is_name(words[at - 1].in(sentence)) && is_name(words[at].in(sentence));
  };
  std::vector<Place> spans;
  for (size_t last = 0; last < words.size(); ++last) {
    if (is_speaker(words[last].in(sentence))) spans.push_back(words[last]);
    if (is_function_word(words[last].in(sentence)) || continues_name(last + 1)) continue;
    for (size_t first = last - std::min(last, longest_span - 1); first <= last; ++first) {
      if (!continues_name(first)) spans.push_back({words[first].begin, words[last].end});
    }
  }
  return spans;
}

// Small talk seldom has two names after its first word.
bool is_plainly_a_fact(std::string_view sentence) {
  const auto is_later_name = [&](Place word) { return word.begin > 0 && is_name(word.in(sentence)); };
  return std::ranges::count_if(find_words(sentence), is_later_name) > 1;
}

// The first "my" or "our".
std::optional<Place> find_owner(std::string_view sentence) {
  for (const Place word : find_words(sentence)) {
    if (const std::string folded = fold_case(word.in(sentence)); folded == "my" || folded == "our") return word;
  }
  return std::nullopt;
}

// "I" alone is in too many prompts to be a key, so it takes the question's words up to the next content word.
std::optional<Place> speaker_phrase(std::string_view question, std::string_view speaker) {
  const Place start = find_phrase(question, speaker).value();
  for (const Place word : find_words(question)) {
    if (word.begin >= start.end && !is_function_word(word.in(question))) return Place{start.begin, word.end};
  }
  return std::nullopt;
}

bool leaves_something_out(std::string_view part, std::string_view whole) {
  const std::vector<std::string> words = content_words(whole);
  return count_shared(words, content_words(part)) < words.size();
}

// The parts of the sentence that the question could be asking for.
std::vector<std::string> answers_to(std::string_view question, const Fact& fact) {
  const Place subject = find_phrase(fact.text, fact.subject).value_or(Place{});
  std::vector<std::string> answers;
  for (const Place span : spans_of(fact.text)) {
    if (!span.overlaps(subject) && leaves_something_out(question, span.in(fact.text))) {
      answers.emplace_back(span.in(fact.text));
    }
  }
  return answers;
}

// Fills in the worked examples' form for some sentences, a line at a time.
class Reader {
 public:
  Reader(ModelRunner& runner, const CachedPrefix& examples, std::span<Reading> readings) : runner_(runner) {
    for (Reading& reading : readings) {
      if (reading.problem.empty()) forms_.push_back({&reading, {examples.tokens, examples.state.fork()}});
    }
  }

  void read() {
    write([](const Fact& fact) { return "Fact: " + fact.text + "\nSubject"; });
    choose(&Fact::subject, subject_options);
    drop([](const Fact& fact) { return fact.subject.empty() || fact.subject == "none"; });
    write([](const Fact& fact) { return ": " + fact.subject + "\nQuestion"; });
    ask();
    drop([](const Fact& fact) { return fact.questions.empty(); });
    for (const Form& form : forms_) lead_with_a_grounded_question(form.reading->fact);
    write([](const Fact& fact) { return ": " + fact.questions.front() + "\nAnswer"; });
    choose(&Fact::answer, answer_options);
    drop([](const Fact& fact) { return fact.answer.empty(); });
    write([](const Fact& fact) { return ": " + fact.answer + "\nReworded"; });
    ask();
  }

  void reword() {
    write([](const Fact& fact) { return "Question: " + fact.questions.front() + "\nReworded"; });
    ask();
  }

 private:
  struct Form {
    Reading* reading;
    CachedPrefix so_far;
  };

  // People ask about what is theirs by "my". Any other subject must have something said after it.
  static std::vector<std::string> subject_options(const Fact& fact) {
    const std::optional<Place> owner = find_owner(fact.text);
    std::vector<std::string> options;
    if (!is_plainly_a_fact(fact.text)) options.emplace_back("none");
    for (const Place span : spans_of(fact.text)) {
      if (owner ? span.begin == owner->begin && leaves_something_out(span.in(fact.text), fact.text)
                : !content_words(fact.text.substr(span.end)).empty()) {
        options.emplace_back(span.in(fact.text));
      }
    }
    return options;
  }

  static std::vector<std::string> answer_options(const Fact& fact) { return answers_to(fact.questions.front(), fact); }

  void write(std::string (*words)(const Fact&)) {
    std::vector<Passage> passages;
    passages.reserve(forms_.size());
    for (const Form& form : forms_) passages.push_back({&form.so_far.state, runner_.encode(words(form.reading->fact))});
    std::vector<Sequence> states = runner_.advance(passages);
    for (size_t at = 0; at < forms_.size(); ++at) {
      forms_[at].so_far = {joined(forms_[at].so_far.tokens, passages[at].tokens), std::move(states[at])};
    }
  }

  void drop(bool (*is_stuck)(const Fact&)) {
    for (const Form& form : forms_) {
      if (is_stuck(form.reading->fact)) form.reading->problem = no_fact;
    }
    std::erase_if(forms_, [](const Form& form) { return !form.reading->problem.empty(); });
  }

  Request request(const Form& form) const { return runner_.request(form.so_far, runner_.encode(":"), longest_text); }

  void choose(std::string Fact::* field, std::vector<std::string> (*options_for)(const Fact&)) {
    std::deque<Choice> choices;
    std::vector<Request> requests;
    for (const Form& form : forms_) {
      std::vector<std::string> options = options_for(form.reading->fact);
      if (options.empty()) continue;
      choices.emplace_back(runner_, std::move(options))
          .bind(requests.emplace_back(request(form)), form.reading->fact.*field);
    }
    runner_.generate(std::move(requests));
  }

  // The first of each sentence's samples is the likeliest.
  void ask() {
    std::vector<std::string> lines(forms_.size() * samples);
    std::vector<Request> requests;
    for (size_t at = 0; at < lines.size(); ++at) {
      const Form& form = forms_[at / samples];
      Request& made = requests.emplace_back(request(form));
      made.max_tokens = std::min<int>(longest_text, runner_.encode(form.reading->fact.text).size() + 16);
      made.sampling.temperature = at % samples == 0 ? 0 : temperature;
      made.sampling.seed = mix(hash(form.reading->fact.text, form.so_far.tokens.size()), at % samples);
      made.on_token = [this, &line = lines[at]](const Sampled& sampled) {
        line += runner_.tokenizer().bytes(sampled.token);
        return line.find_first_of("?\n") == std::string::npos;
      };
    }
    runner_.generate(std::move(requests));
    for (size_t at = 0; at < lines.size(); ++at) keep(forms_[at / samples].reading->fact, std::string(trim(lines[at])));
  }

  void keep(Fact& fact, const std::string& question) const {
    const bool is_text = valid_utf8_size(question) == question.size() && runner_.normalised(question) == question;
    if (!is_text || !question.ends_with('?') || !find_mention(question, fact.subject)) return;
    if (is_speaker(fact.subject) && !speaker_phrase(question, fact.subject)) return;
    if (!answers_to(question, fact).empty() && std::ranges::count(fact.questions, question) == 0) {
      fact.questions.push_back(question);
    }
  }

  ModelRunner& runner_;
  std::vector<Form> forms_;
};

void widen_speaker(Fact& fact) {
  const std::string& question = fact.questions.front();
  fact.subject = speaker_phrase(question, fact.subject).value().in(question);
  std::erase_if(fact.questions, [&](const std::string& other) { return !find_mention(other, fact.subject); });
}

void drop_giveaways(Fact& fact) {
  const auto tells = [&](const std::string& question) { return find_phrase(question, fact.answer).has_value(); };
  if (!tells(fact.questions.front())) std::erase_if(fact.questions, tells);
}

void finish(Fact& fact) {
  drop_giveaways(fact);
  if (is_speaker(fact.subject)) widen_speaker(fact);
  fact.subject = std::string(without_kind(fact.subject));
  const std::string first = fact.subject.substr(0, fact.subject.find(' '));
  if (fact.text.starts_with(fact.subject) && first != "I" && is_function_word(first)) {
    fact.subject = uncapitalised(fact.subject);
  }
  fact.reply = turn_person(fact.text);
}

std::string too_long(const ModelRunner& runner, const char* what, const std::string& words) {
  const size_t tokens = runner.encode(words).size();
  return tokens > longest_text ? text("the {} has {} tokens, and {} is the most", what, tokens, longest_text) : "";
}

std::string problem_with(const ModelRunner& runner, const std::string& sentence) {
  if (sentence.ends_with('?')) return "it is a question";
  if (leans_on_earlier(sentence)) return "it does not say whom or what it is about";
  if (find_words(sentence).size() < 3) return no_fact;
  return too_long(runner, "sentence", sentence);
}

Reading read_row(const ModelRunner& runner, const FactRow& row) {
  Fact fact{.subject = runner.normalised(row.subject),
            .answer = runner.normalised(row.answer),
            .questions = {runner.normalised(row.question)}};
  fact.text = fact.questions.front() + " " + fact.answer;
  fact.id = fact_id(fact.subject, fact.text);
  fact.reply = fact.answer + (std::string_view(".!?").find(fact.answer.back()) == std::string_view::npos ? "." : "");
  std::string problem = too_long(runner, "question", row.question);
  if (problem.empty()) problem = too_long(runner, "answer", row.answer);
  if (find_words(fact.subject).empty() || !find_mention(fact.questions.front(), fact.subject)) {
    problem = text("the question does not name the subject \"{}\"", printable(fact.subject));
  } else if (is_everyday_word(mention_of(fact.subject))) {
    problem = text("the subject \"{}\" is a word of too many other prompts", printable(fact.subject));
  }
  return {std::move(fact), std::move(problem)};
}

void fill_forms(ModelRunner& runner, std::string_view worked, std::span<Reading> readings, void (Reader::*fill)()) {
  if (readings.empty()) return;
  runner.report("writing questions", 0, static_cast<int>(readings.size()));
  const CachedPrefix examples = runner.open(worked);
  for (size_t done = 0; done < readings.size(); done += part_size) {
    runner.report("writing questions", static_cast<int>(done), static_cast<int>(readings.size()));
    Reader reader(runner, examples, readings.subspan(done, std::min(part_size, readings.size() - done)));
    (reader.*fill)();
  }
}

}  // namespace

std::vector<Reading> read_sentences(ModelRunner& runner, std::span<const std::string> sentences) {
  std::vector<Reading> readings;
  for (const std::string& sentence : sentences)
    readings.push_back({{.text = sentence}, problem_with(runner, sentence)});
  fill_forms(runner, worked_examples, readings, &Reader::read);
  for (auto& [fact, problem] : readings) {
    if (problem.empty()) finish(fact);
    fact.id = fact_id(fact.subject, fact.text);
  }
  return readings;
}

std::vector<Reading> read_rows(ModelRunner& runner, std::span<const FactRow> rows) {
  std::vector<Reading> readings;
  for (const FactRow& row : rows) readings.push_back(read_row(runner, row));
  fill_forms(runner, worked_rewordings, readings, &Reader::reword);
  for (Reading& reading : readings) drop_giveaways(reading.fact);
  return readings;
}

void lead_with_a_grounded_question(Fact& fact) {
  const std::vector<std::string> stated = content_words(fact.text), subject = content_words(fact.subject);
  const auto asked_in = [&](const std::string& question) {
    std::vector<std::string> words = content_words(question);
    std::erase_if(words, [&](const std::string& word) { return std::ranges::count(subject, word) > 0; });
    return words;
  };
  const std::vector<std::string> likeliest = asked_in(fact.questions.front());
  if (likeliest.empty() || count_shared(likeliest, stated) > 0) return;
  const auto votes = [&](const std::string& question) {
    const std::string opening = question.substr(0, question.find_first_of(" '") + 1);
    return std::ranges::count_if(fact.questions, [&](const std::string& other) { return other.starts_with(opening); });
  };
  const auto grounded = std::ranges::find_if(fact.questions, [&](const std::string& question) {
    const std::vector<std::string> words = asked_in(question);
    return !words.empty() && count_shared(words, stated) == words.size() && votes(question) > votes(fact.questions[0]);
  });
  if (grounded != fact.questions.end()) std::rotate(fact.questions.begin(), grounded, grounded + 1);
}

void add_question(const ModelRunner& runner, Fact& fact, const std::string& question) {
  const std::string clean = runner.normalised(trim(question));
  if (!find_mention(clean, fact.subject) || !too_long(runner, "question", clean).empty()) return;
  if (std::ranges::count(fact.questions, clean) == 0) fact.questions.insert(fact.questions.begin() + 1, clean);
}

}  // namespace silt
