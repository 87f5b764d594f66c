#include "hub/short_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

// The repository is `before`, a size and `after`. The first size is the one that the family's name alone means.
struct Family {
  std::string_view name;
  std::string_view before;
  std::string_view after;
  std::string_view sizes;
};

constexpr auto families = std::to_array<Family>({
    {"qwen2.5", "Qwen/Qwen2.5-", "-Instruct", "1.5B 0.5B 3B 7B 14B 32B"},
    {"qwen3", "Qwen/Qwen3-", "", "4B 0.6B 1.7B 8B 14B 32B"},
    {"qwen3.5", "Qwen/Qwen3.5-", "", "4B 0.8B 2B 9B 27B"},
    {"smollm2", "HuggingFaceTB/SmolLM2-", "-Instruct", "360M 135M 1.7B"},
    {"smollm3", "HuggingFaceTB/SmolLM3-", "", "3B"},
});

std::vector<std::string> pieces_of(std::string_view whole, char separator) {
  std::vector<std::string> pieces;
  for (const auto piece : std::views::split(whole, separator)) {
    if (!piece.empty()) pieces.emplace_back(piece.begin(), piece.end());
  }
  return pieces;
}

std::string small_letters(std::string_view name) {
  std::string small;
  for (const unsigned char letter : name) small += static_cast<char>(std::tolower(letter));
  return small;
}

// Short names, each with its repository.
std::vector<std::array<std::string, 2>> name_table() {
  std::vector<std::array<std::string, 2>> table;
  for (const Family& family : families) {
    const std::vector<std::string> sizes = pieces_of(family.sizes, ' ');
    for (const std::string& size : sizes) {
      const std::string repository = text("{}{}{}", family.before, size, family.after);
      if (size == sizes.front()) table.push_back({std::string(family.name), repository});
      table.push_back({text("{}:{}", family.name, small_letters(size)), repository});
    }
  }
  return table;
}

// What follows the site in an address of the hub, or of its mirror at HF_ENDPOINT.
std::optional<std::string_view> path_on_hub(std::string_view address) {
  if (const auto mirror = environment("HF_ENDPOINT")) {
    const std::string site = mirror->ends_with('/') ? *mirror : *mirror + "/";
    if (address.starts_with(site)) return address.substr(site.size());
  }
  for (const std::string_view start : {"https://", "http://", "www."}) {
    if (address.starts_with(start)) address.remove_prefix(start.size());
  }
  for (const std::string_view site : {"huggingface.co/", "hf.co/", "hf://"}) {
    if (address.starts_with(site)) return address.substr(site.size());
  }
  return std::nullopt;
}

// org/name, then perhaps a view, a revision and a file: /blob/main/model.gguf?download=true.
std::string name_in_address(std::string_view path) {
  const std::vector<std::string> parts = pieces_of(path.substr(0, path.find_first_of("?#")), '/');
  if (parts.size() < 2 || parts[0] == "datasets" || parts[0] == "spaces" || parts[0] == "collections") {
    fail("{} on the hub is not a model; copy the address of a model's page, or of one of its GGUF files",
         printable(path));
  }
  const bool shows_files = parts.size() > 3 && (parts[2] == "tree" || parts[2] == "blob" || parts[2] == "resolve");
  if (shows_files && parts[3] != "main") {
    fail("the address names the revision {}, and silt downloads only main", printable(parts[3]));
  }
  std::string file = parts.size() > 2 ? parts.back() : "";
  constexpr std::string_view preview = "show_file_info=";
  if (const size_t at = path.find(preview); at != path.npos) {
    file = path.substr(at + preview.size());
    file = file.substr(0, file.find_first_of("&#"));
    if (const size_t slash = file.rfind("%2F"); slash != file.npos) file.erase(0, slash + 3);
  }
  std::string name = parts[0] + "/" + parts[1];
  if (!file.ends_with(".gguf")) return name;
  constexpr size_t part_mark = std::string_view("-00001-of-00003").size();
  file.resize(file.rfind('.'));
  if (file.size() > part_mark && file.compare(file.size() - 9, 4, "-of-") == 0) file.resize(file.size() - part_mark);
  return name + ":" + file;
}

}  // namespace

std::optional<std::string> expand_name(std::string_view given) {
  if (const auto path = path_on_hub(given)) return name_in_address(*path);
  const std::string name = small_letters(given);
  for (const auto& [known, repository] : name_table()) {
    if (name == known || name == known + ":latest") return repository;
  }
  return std::nullopt;
}

std::vector<std::string> short_names() {
  std::vector<std::string> names;
  for (const auto& [name, repository] : name_table()) names.push_back(name);
  return names;
}

}  // namespace silt
