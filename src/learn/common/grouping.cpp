#include "learn/common/grouping.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "learn/common/wordings.h"
#include "text/words.h"

namespace silt {
namespace {

using Words = std::span<const std::string>;

constexpr size_t max_alternatives = 6;
constexpr size_t max_reply_bytes = 400;
constexpr size_t min_opening_words = 3;
constexpr size_t max_differing_words = 3;
constexpr size_t window = 64;  // neighbours in alphabetical order among which alternatives are sought

size_t said_bytes(const Fact& fact) { return (fact.is_row() ? fact.answer : fact.text).size(); }

size_t common_start(Words a, Words b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

bool differ_in_one_phrase(Words a, Words b) {
  size_t opening = common_start(a, b);
  for (const bool swapped : {false, true}) {  // one of them may have a further word, such as "also"
    Words& longer = swapped ? b : a;
    Words& other = swapped ? a : b;
    if (opening == 0 || opening >= longer.size()) continue;
    const size_t more = common_start(longer.subspan(opening + 1), other.subspan(opening));
    if (more == 0 || opening + more == other.size()) continue;
    longer = longer.subspan(1);
    opening += more;
    break;
  }
  a = a.subspan(opening);
  b = b.subspan(opening);
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a = a.first(a.size() - 1);
    b = b.first(b.size() - 1);
  }
  const size_t differing = std::max(a.size(), b.size());
  return opening >= min_opening_words && differing <= max_differing_words && differing < opening &&
         std::ranges::find_first_of(a, b) == a.end();
}

// Facts can only be grouped if this is the same.
std::string bucket_of(const Fact& fact) {
  if (!fact.subject.empty()) return "subject " + fold_case(fact.subject);
  std::vector<std::string> words = folded_words(fact.is_row() ? fact.question : fact.text);
  if (!fact.is_row()) words.resize(1);
  std::string bucket = fact.is_row() ? "row" : "prose " + fact.heading + "\n" + fact.before + "\n";
  for (const std::string& word : words) bucket += " " + word;
  return bucket;
}

// A sentence that needs the one before it and goes on about the same thing joins its group, as "He is also allergic to
// shellfish" joins "Felix is allergic to peanuts".
void join_continuations(std::vector<std::vector<const Fact*>>& groups) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const Fact*>*> by_text;
  for (std::vector<const Fact*>& group : groups) {
    for (const Fact* fact : group) {
      if (!fact->is_row() && fact->before.empty()) by_text[{fact->heading, fact->text}] = &group;
    }
  }
  for (std::vector<const Fact*>& group : groups) {
    const Fact& fact = *group.front();
    const auto found = by_text.find({fact.heading, fact.before});
    if (group.size() > 1 || found == by_text.end() || !shares_rare_word(fact.text, fact.before, as_rare_as_a_name))
      continue;
    std::vector<const Fact*>& joined = *found->second;
    size_t bytes = said_bytes(fact);
    for (const Fact* member : joined) bytes += said_bytes(*member);
    if (joined.size() == max_alternatives || bytes > max_reply_bytes) continue;
    joined.insert(std::ranges::upper_bound(joined, fact.id, {}, &Fact::id), &fact);
    group.clear();
  }
  std::erase(groups, std::vector<const Fact*>());
}

std::vector<std::string_view> questions_of(const Fact& fact, bool held_out) {
  const size_t given = fact.asked.size() + (fact.is_row() ? 1 : 0);
  std::vector<std::string_view> questions;
  for (size_t at = 0; at < fact.questions.size(); ++at) {
    if ((at >= given && is_held_out(at - given)) == held_out) questions.push_back(fact.questions[at]);
  }
  return questions;
}

}  // namespace

bool is_held_out(size_t written) { return written % 3 == 1 && written < 9; }

std::vector<std::string_view> lesson_questions(const Fact& fact) { return questions_of(fact, false); }
std::vector<std::string_view> held_out_questions(const Fact& fact) { return questions_of(fact, true); }

bool are_alternatives(const Fact& a, const Fact& b) {
  if (a.is_row() || b.is_row()) return a.is_row() && b.is_row() && folded_words(a.question) == folded_words(b.question);
  return a.heading == b.heading && a.before == b.before &&
         differ_in_one_phrase(folded_words(a.text), folded_words(b.text));
}

std::vector<std::vector<const Fact*>> plan_groups(std::vector<const Fact*> facts) {
  std::ranges::sort(facts, {}, [](const Fact* fact) { return std::tie(fact->text, fact->id); });
  std::map<std::string, std::vector<const Fact*>> buckets;
  for (const Fact* fact : facts) buckets[bucket_of(*fact)].push_back(fact);

  std::vector<std::vector<const Fact*>> groups;
  for (auto& [bucket, members] : buckets) {
    if (!members.front()->subject.empty()) {
      std::ranges::sort(groups.emplace_back(members), {}, &Fact::id);
      continue;
    }
    for (size_t first = 0; first < members.size(); ++first) {
      if (members[first] == nullptr) continue;
      const Fact& leader = *members[first];
      std::vector<const Fact*>& group = groups.emplace_back(1, &leader);
      size_t bytes = said_bytes(leader);
      for (size_t next = first + 1; next < std::min(members.size(), first + window); ++next) {
        if (members[next] == nullptr) continue;
        const size_t more = said_bytes(*members[next]);
        if (group.size() == max_alternatives || bytes + more > max_reply_bytes ||
            !are_alternatives(leader, *members[next]))
          continue;
        bytes += more;
        group.push_back(std::exchange(members[next], nullptr));
      }
      std::ranges::sort(group, {}, &Fact::id);
    }
  }
  join_continuations(groups);
  return groups;
}

std::string reply_within(std::span<const Fact> group, const Fact& fact) {
  std::vector<const Fact*> said;
  for (const Fact& other : group) {
    if (fact.subject.empty() || are_alternatives(fact, other)) said.push_back(&other);
  }
  std::ranges::sort(said, {}, [](const Fact* one) {
    return std::tuple(one->before.size(), find_words(one->text).size(), one->text);
  });
  std::string reply;
  for (const Fact* one : said) reply += (reply.empty() ? "" : one->reply.ends_with('.') ? " " : "\n") + one->reply;
  return reply;
}

}  // namespace silt
