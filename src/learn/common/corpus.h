// Bundled, model-written text that has nothing to do with what is taught. scripts/make_corpus.py writes it.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

namespace silt {

// A question with a name cut out of it.
struct Frame {
  std::string before;
  std::string after;

  std::string around(std::string_view name) const { return before + std::string(name) + after; }
};

struct Corpus {
  std::vector<std::string> questions;
  std::vector<std::string> replies;
  std::vector<std::string> instructions;  // system prompts
  std::vector<std::string> documents;     // prose, code and data
  std::vector<Frame> attributes;          // questions that could be asked of anything, and that no lesson answers
  std::vector<Frame> relations;           // what people commonly ask about a name
  std::vector<Frame> frames;
  std::unordered_map<std::string, std::vector<int>> short_frames;  // by their first word
  std::vector<std::string> names;                                  // capitalised words
  std::vector<std::string> nouns;                                  // other rare words
  std::unordered_map<std::string, int> counts;                     // of the questions that hold a word

  // These take a word in lower case. Rarity is the inverse document frequency, in nats.
  float rarity(const std::string& word) const;
  bool is_rare(const std::string& word) const { return rarity(word) > 5; }
};

const Corpus& corpus();

}  // namespace silt
