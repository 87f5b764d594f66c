#include "learn/input_history.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/system.h"
#include "document/encoding.h"
#include "learn/common/wordings.h"
#include "pocket/relatives.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t max_history_entries = 500;
constexpr size_t max_entry_bytes = 2'000;
constexpr float commonest_words = 30;  // are in more than one in so many questions

// Each entry ends with a zero byte.
Path history_path() { return data_folder() / "history"; }

void edit_history(const std::function<void(std::vector<std::string>&)>& edit) {
  const FileLock lock(data_folder() / "history.lock", FileLock::Mode::wait);
  std::vector<std::string> entries = read_input_history();
  edit(entries);
  std::string content;
  for (const std::string& entry : entries) content += entry + '\0';
  remove_unfinished_copies(history_path());
  replace_file(history_path(), content);
}

}  // namespace

std::vector<std::string> read_input_history() {
  std::vector<std::string> entries;
  if (!has_data_folder() || !std::filesystem::exists(history_path())) return entries;
  const std::string content = read_file(history_path(), max_history_entries * (max_entry_bytes + 1));
  for (size_t start = 0; start < content.size(); start += entries.back().size() + 1) {
    entries.push_back(content.substr(start, content.find('\0', start) - start));
  }
  return entries;
}

void add_to_input_history(const std::string& entry) {
  if (entry.size() > max_entry_bytes || entry.find('\0') != std::string::npos) return;
  edit_history([&](std::vector<std::string>& entries) {
    std::erase(entries, entry);
    entries.push_back(entry);
    if (entries.size() > max_history_entries) entries.erase(entries.begin(), entries.end() - max_history_entries);
  });
}

void forget_in_input_history(std::span<const Fact> facts) {
  if (facts.empty() || !has_data_folder() || !std::filesystem::exists(history_path())) return;
  std::set<std::string> words;
  std::set<std::vector<std::string>> texts;
  for (const Fact& fact : facts) {
    const std::vector<std::string> own = folded_words(fact.text);
    words.insert(own.begin(), own.end());
    texts.insert(own);
  }
  const auto is_telling = [&](const std::string& word) {
    return words.contains(word) && (has_digit(word) || shares_rare_word(word, word, commonest_words));
  };
  const auto repeats_a_fact = [&](const std::string& entry) {
    const std::vector<std::string> own = folded_words(document::normalise(entry));
    const auto is_held = [&](const std::vector<std::string>& text) { return !std::ranges::search(own, text).empty(); };
    return std::ranges::any_of(own, is_telling) || std::ranges::any_of(texts, is_held);
  };
  try {
    edit_history([&](std::vector<std::string>& entries) { std::erase_if(entries, repeats_a_fact); });
  } catch (const Error&) {  // a full disk must not keep the lines, or stop the forgetting
    std::filesystem::remove(history_path());
  }
}

}  // namespace silt
