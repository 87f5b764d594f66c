#include "hub/selection.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "formats/gguf.h"

namespace silt {
namespace {

constexpr size_t max_name_length = 96;  // the hub's own limit

bool is_hub_word(std::string_view word) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !word.empty() && word.size() <= max_name_length && std::ranges::all_of(word, allowed) && word.front() != '.' &&
         word.find("--") == std::string_view::npos;  // the cache's folder names use it as a separator
}

std::string lower_case(std::string_view name) {
  std::string lower;
  for (const unsigned char letter : name) lower += static_cast<char>(std::tolower(letter));
  return lower;
}

bool is_language_model(const std::string& file) {
  const std::string path = "/" + lower_case(file);
  const auto holds = [&](const char* part) { return path.find(part) != std::string::npos; };
  return path.ends_with(".gguf") && !holds("mmproj") && !holds("/mtp-") && !holds("/imatrix") &&
         gguf_part_names(file).front() == file;
}

// An underscore may come before the word but not after it: Q4_K is no word of Q4_K_M.
bool holds_word(const std::string& file, std::string_view word) {
  const std::string padded = "/" + lower_case(file) + "/";
  const std::string wanted = lower_case(word);
  for (size_t at = padded.find(wanted, 1); at != std::string::npos; at = padded.find(wanted, at + 1)) {
    const auto is_one_of = [](char letter, std::string_view marks) { return marks.find(letter) != marks.npos; };
    if (is_one_of(padded[at - 1], "/-._") && is_one_of(padded[at + wanted.size()], "/-.")) return true;
  }
  return false;
}

// The letters and digits of a file's name, without the words that say nothing of which model it is.
std::string model_stem(const std::string& file) {
  std::string name = lower_case(Path(file).stem().string());
  for (const std::string_view word : {"mmproj", "model", "bf16", "fp16", "f16", "fp32", "f32", "q8_0"}) {
    if (const size_t at = name.find(word); at != std::string::npos) name.erase(at, word.size());
  }
  std::erase_if(name, [](unsigned char letter) { return letter < 128 && std::isalnum(letter) == 0; });
  return name;
}

}  // namespace

std::vector<std::string> projectors_for(const std::vector<std::string>& files, const std::string& model) {
  std::vector<std::string> found;
  std::ranges::copy_if(files, std::back_inserter(found), [&](const std::string& file) {
    const std::string name = lower_case(Path(file).filename().string());
    return name.ends_with(".gguf") && name.find("mmproj") != std::string::npos &&
           model_stem(model).find(model_stem(file)) != std::string::npos;
  });
  std::ranges::sort(found, {}, [](const std::string& file) {
    const int precision = holds_word(file, "f16") ? 0 : holds_word(file, "bf16") ? 1 : 2;
    return std::tuple(-std::ssize(model_stem(file)), precision, file);
  });
  return found;
}

std::optional<HubName> parse_hub_name(std::string_view name) {
  const size_t colon = name.find(':');
  const std::string_view repository = name.substr(0, colon);
  const size_t slash = repository.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  if (!is_hub_word(repository.substr(0, slash)) || !is_hub_word(repository.substr(slash + 1))) return std::nullopt;
  if (colon == std::string_view::npos) return HubName{std::string(repository), ""};
  if (!is_hub_word(name.substr(colon + 1))) return std::nullopt;
  return HubName{std::string(repository), std::string(name.substr(colon + 1))};
}

std::vector<std::string> gguf_models(const std::vector<std::string>& files) {
  std::vector<std::string> models;
  std::ranges::copy_if(files, std::back_inserter(models), is_language_model);
  return models;
}

std::vector<std::string> gguf_models(const std::vector<std::string>& files, std::string_view quantization) {
  std::vector<std::string> models =
      lower_case(std::string(quantization)).starts_with("mtp-") ? files : gguf_models(files);
  std::erase_if(models, [&](const std::string& file) { return !holds_word(file, quantization); });
  if (models.empty()) return models;
  const size_t shortest = std::ranges::min_element(models, {}, &std::string::size)->size();
  std::erase_if(models, [&](const std::string& file) { return file.size() > shortest; });
  return models;
}

}  // namespace silt
