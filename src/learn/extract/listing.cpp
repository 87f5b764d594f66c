#include "learn/extract/listing.h"

#include <algorithm>
#include <array>

#include "text/characters.h"
#include "text/sentences.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t longest_sentence = 160;  // tokens

constexpr std::string_view listing_examples =
    R"(Each sentence is rewritten as a list of short facts. Every fact names what it is about.

Earlier: Rosa Delgado is a pilot.
Sentence: She lives in Quito and owns two parrots.
- Rosa Delgado lives in Quito.
- Rosa Delgado owns two parrots.

Earlier: none
Sentence: The Arden Bridge, built in 1902, is 400 metres long.
- The Arden Bridge was built in 1902.
- The Arden Bridge is 400 metres long.

Earlier: My brother has a bakery.
Sentence: His favourite sport is rowing.
- My brother's favourite sport is rowing.

Earlier: none
Sentence: Tom and Jerry is a cartoon about a cat and a mouse.
- Tom and Jerry is a cartoon about a cat and a mouse.

Earlier: The report server runs Debian.
Sentence: It restarts on Sundays, and its logs are kept for a month.
- The report server restarts on Sundays.
- The report server's logs are kept for a month.

)";

struct Listing {
  std::string sentence;
  std::string earlier;
  std::string written = "-";
};

bool is_simple(std::string_view sentence) {
  const std::array joints{", ", "; ", " and ", " but "};
  return !leans_on_earlier(sentence) && std::ranges::none_of(joints, [&](const char* joint) {
    return sentence.find(joint) != std::string_view::npos;
  });
}

std::vector<std::string> list_items(std::string_view written) {
  std::vector<std::string> items;
  while (written.starts_with("- ") && written.find('\n') != std::string_view::npos) {
    const std::string_view item = trim(take_line(written).substr(2));
    if (valid_utf8_size(item) == item.size()) items.emplace_back(item);
  }
  return items;
}

}  // namespace

bool leans_on_earlier(std::string_view sentence) {
  const std::vector<Place> words = find_words(sentence);
  const std::array pronouns{"he", "she", "it", "they", "his", "her", "its", "their"};
  return !words.empty() && std::ranges::count(pronouns, fold_case(words.front().in(sentence))) > 0;
}

std::vector<std::string> grounded_facts(std::vector<std::string> listed, const std::string& sentence,
                                        const std::string& earlier) {
  const std::vector<std::string> source = content_words(earlier + " " + sentence);
  const std::vector<std::string> known = content_words(earlier);
  std::erase_if(listed, [&](const std::string& fact) {
    const std::vector<std::string> words = content_words(fact);
    return count_shared(words, source) < words.size() || count_shared(words, known) == words.size() ||
           leans_on_earlier(fact);
  });
  std::string all;
  for (const std::string& fact : listed) all += fact + " ";
  const std::vector<std::string> wanted = content_words(sentence);
  const auto is_denial = [](std::string_view words) {
    return find_phrase(words, "not") || find_phrase(words, "no") || words.find("n't") != std::string_view::npos;
  };
  const bool is_whole =
      count_shared(wanted, content_words(all)) == wanted.size() && is_denial(all) == is_denial(sentence);
  return is_whole && !listed.empty() ? listed : std::vector{sentence};
}

std::vector<std::string> list_facts(ModelRunner& runner, std::span<const std::string> texts) {
  std::vector<Listing> listings;
  for (const std::string& prose : texts) {
    std::string earlier;
    for (const std::string& sentence : split_sentences(runner.normalised(prose))) {
      const bool leans = leans_on_earlier(sentence);
      listings.push_back({sentence, leans ? earlier : ""});
      if (!leans) earlier = sentence;
    }
  }
  std::optional<CachedPrefix> examples;
  std::vector<Request> requests;
  for (Listing& listing : listings) {
    if (is_simple(listing.sentence) || listing.sentence.ends_with('?')) continue;
    const Tokens prompt = runner.encode("Earlier: " + (listing.earlier.empty() ? "none" : listing.earlier) +
                                        "\nSentence: " + listing.sentence + "\n-");
    if (prompt.size() > longest_sentence) continue;
    if (!examples) examples = runner.open(listing_examples);
    requests.push_back(runner.request(*examples, prompt, 2 * static_cast<int>(prompt.size())));
    requests.back().on_token = [&runner, &written = listing.written](const Sampled& sampled) {
      const bool is_new_line = written.ends_with('\n');
      written += runner.tokenizer().bytes(sampled.token);
      return !written.ends_with("\n\n") && (!is_new_line || written.ends_with('-'));
    };
  }
  runner.report("listing facts", 0, 1);
  runner.generate(std::move(requests));
  std::vector<std::string> facts;
  for (const Listing& listing : listings) {
    std::ranges::move(grounded_facts(list_items(listing.written), listing.sentence, listing.earlier),
                      std::back_inserter(facts));
  }
  return facts;
}

}  // namespace silt
