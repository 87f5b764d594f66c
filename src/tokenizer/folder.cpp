// Reads tokenizer.json, and what the folder's other files add to it.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "formats/json.h"
#include "tokenizer/spec.h"

namespace silt {
namespace {

using Json = nlohmann::json;

constexpr size_t largest_file = 128'000'000;

int32_t token_id(const Json& id, const std::string& source) {
  if (!id.is_number_integer() || id < 0 || id >= max_tokens) {
    fail("{} has the token id {}; ids run from 0 to {}", source, printable(id.dump()), max_tokens - 1);
  }
  return id.get<int32_t>();
}

// Builds the document without model.vocab and model.merges, which go straight into the spec: as JSON values they
// would take ten times the memory.
class Reader final : public Json::json_sax_t {
 public:
  Reader(Json& document, TokenizerSpec& spec) : spec_(spec), document_(document) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*digits*/) override { return add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::value_t::object); }
  bool start_array(size_t /*size*/) override { return open(Json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool string(std::string& value) override {
    if (table_ != Table::merges) return add(value);
    merge_ += merge_.empty() ? value : " " + value;
    if (table_depth_ == 1) finish_merge();
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    fail("{} is damaged or cut off: {}", spec_.source, printable(error.what()));
  }

  StringList spellings() const {
    StringList list;
    for (const int32_t place : places_) list.push_back(place < 0 ? std::string_view() : unordered_[place]);
    return list;
  }

 private:
  enum class Table : uint8_t { none, vocabulary, merges };

  Json& next_slot() {
    if (open_.empty()) return document_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    if (table_ == Table::none) {
      next_slot() = std::move(value);
    } else if (table_ == Table::vocabulary) {
      const auto id = static_cast<size_t>(token_id(value, spec_.source));
      if (id >= places_.size()) places_.resize(id + 1, -1);
      places_[id] = unordered_.size();
      unordered_.push_back(key_);
    } else {
      fail("{} is damaged: it has the merge {}", spec_.source, value.dump());
    }
    return true;
  }

  bool open(Json::value_t type) {
    if (open_.size() == 1) in_model_ = key_ == "model";
    if (table_ == Table::none && in_model_ && open_.size() == 2) {
      if (key_ == "vocab" && type == Json::value_t::object) table_ = Table::vocabulary;
      if (key_ == "merges") table_ = Table::merges;
    }
    if (table_ == Table::none) {
      open_.push_back(&(next_slot() = type));
    } else {
      ++table_depth_;
    }
    return true;
  }

  bool close() {
    if (table_ == Table::none) {
      open_.pop_back();
    } else if (--table_depth_ == 0) {
      table_ = Table::none;
    } else if (table_ == Table::merges) {
      finish_merge();
    }
    return true;
  }

  void finish_merge() {
    spec_.merges.push_back(merge_);
    merge_.clear();
  }

  TokenizerSpec& spec_;
  Json& document_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Table table_ = Table::none;
  int table_depth_ = 0;
  std::string merge_;            // written as "left right" or as ["left", "right"]
  StringList unordered_;         // the vocabulary in the file's order
  std::vector<int32_t> places_;  // by id, in unordered_
};

// Null if there is no such member.
const Json& member(const Json& object, const char* key) {
  static const Json none;
  return object.contains(key) ? object[key] : none;
}

bool is_true(const Json& object, const char* key) { return member(object, key) == true; }

[[noreturn]] void unsupported(const TokenizerSpec& spec, std::string_view part, const Json& value) {
  fail("{}: silt reads only byte-level BPE tokenizers, and cannot follow the {} {}", spec.source, part,
       printable(value.dump()));
}

// A stage is absent, one step, or a Sequence that lists its steps under `key`.
Json steps_of(const Json& stage, const char* key) {
  if (stage.is_null()) return Json::array();
  return member(stage, "type") == "Sequence" ? stage.at(key) : Json::array({stage});
}

void read_model(const Json& model, TokenizerSpec& spec) {
  if (model.value("type", "BPE") != "BPE") unsupported(spec, "model", model["type"]);
  for (const char* key : {"byte_fallback", "continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
    const Json& value = member(model, key);
    const bool unset = value.is_null() || value == false || value == 0 || value == Json(Json::value_t::string);
    if (!unset) unsupported(spec, key, value);
  }
  spec.ignore_merges = is_true(model, "ignore_merges");
}

void read_pre_tokenizer(const Json& stage, TokenizerSpec& spec) {
  bool byte_level = false;
  for (const Json& step : steps_of(stage, "pretokenizers")) {
    const Json& type = member(step, "type");
    if (byte_level) unsupported(spec, "step after ByteLevel", step);
    if (type == "ByteLevel" && !is_true(step, "add_prefix_space")) {
      byte_level = true;
      if (step.value("use_regex", true)) spec.patterns.emplace_back(gpt2_pattern);
    } else if (type == "Digits") {
      spec.patterns.push_back(text("{}{}", digit_pattern, is_true(step, "individual_digits") ? "" : "+"));
    } else if (type == "Split" && member(step, "behavior") == "Isolated" && step.at("pattern").contains("Regex")) {
      spec.patterns.push_back(step["pattern"]["Regex"].get<std::string>());
    } else {
      unsupported(spec, "pre-tokenizer", step);
    }
  }
  if (!byte_level) unsupported(spec, "pre-tokenizer", stage);
}

void read_stages(const Json& document, TokenizerSpec& spec) {
  read_model(document.at("model"), spec);
  for (const Json& step : steps_of(member(document, "normalizer"), "normalizers")) {
    if (member(step, "type") != "NFC") unsupported(spec, "normalizer", step);
    spec.nfc = true;
  }
  read_pre_tokenizer(member(document, "pre_tokenizer"), spec);
  for (const Json& step : steps_of(member(document, "post_processor"), "processors")) {
    if (member(step, "type") != "TemplateProcessing") continue;
    const auto special_at = [&](size_t index) -> std::optional<int64_t> {
      const Json& token = member(step.at("single").at(index), "SpecialToken");
      if (token.is_null()) return std::nullopt;
      return step.at("special_tokens").at(token.at("id").get<std::string>()).at("ids").at(0).get<int64_t>();
    };
    spec.start = special_at(0);
    spec.adds_start = spec.start.has_value();
    spec.closing = special_at(step.at("single").size() - 1);
  }
}

// Some releases list a few of their added tokens in tokenizer_config.json alone.
void read_added_tokens(const Json& document, const Json& config, TokenizerSpec& spec) {
  std::set<int32_t> seen;
  const auto add = [&](const Json& id, const Json& entry) {
    AddedToken token{.text = entry.at("content").get<std::string>(), .id = token_id(id, spec.source)};
    if (is_true(entry, "single_word")) unsupported(spec, "added token", entry);
    // Markers such as <|fim_prefix|> often lack the flag; in a GGUF of the same model they are control tokens.
    token.control = is_true(entry, "special") || (token.text.starts_with("<|") && token.text.ends_with("|>"));
    token.normalized = is_true(entry, "normalized");
    token.strips_left = is_true(entry, "lstrip");
    token.strips_right = is_true(entry, "rstrip");
    if (seen.insert(token.id).second) spec.added.push_back(std::move(token));
  };
  for (const Json& entry : member(document, "added_tokens")) add(entry.at("id"), entry);
  for (const auto& item : member(config, "added_tokens_decoder").items()) add(Json::parse(item.key()), item.value());
}

// `name` is a token's text, or an object that holds it.
std::optional<int64_t> find_named(const Json& name, const TokenizerSpec& spec) {
  if (name.is_null()) return std::nullopt;
  const auto content = (name.is_object() ? name.at("content") : name).get<std::string>();
  if (const auto added = std::ranges::find(spec.added, content, &AddedToken::text); added != spec.added.end()) {
    return added->id;
  }
  for (int32_t id = 0; id < spec.spellings.size(); ++id) {
    if (spec.spellings[id] == content) return id;
  }
  return std::nullopt;
}

void read_special_ids(const Json& config, const Metadata& metadata, TokenizerSpec& spec) {
  spec.adds_start |= is_true(config, "add_bos_token");
  if (!spec.start) spec.start = find_named(member(config, "bos_token"), spec);
  spec.end = find_named(member(config, "eos_token"), spec);
  for (const std::string prefix : {"generation.", "", "text_config."}) {
    if (const std::string key = prefix + "bos_token_id"; !spec.start && metadata.has(key)) {
      spec.start = metadata.integer(key);
    }
    if (const std::string key = prefix + "eos_token_id"; metadata.has(key)) {
      std::ranges::copy(metadata.integers(key), std::back_inserter(spec.stops));
    }
  }
  if (!spec.end && !spec.stops.empty()) spec.end = spec.stops.front();
}

Json read_optional(const Path& path) {
  if (!std::filesystem::exists(path)) return Json::object();
  return parse_json_object(read_file(path, largest_file), path.string());
}

Json read_document(TokenizerSpec& spec) {
  const MappedFile file(spec.source);
  const std::string_view content(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (content.size() > largest_file) fail("{} is larger than the limit of {}", spec.source, human_bytes(largest_file));
  check_json_depth(content, spec.source);
  Json document;
  Reader reader(document, spec);
  Json::sax_parse(content, &reader);
  spec.spellings = reader.spellings();
  return document;
}

}  // namespace

TokenizerSpec read_folder_tokenizer(const ModelFile& file) {
  TokenizerSpec spec{.source = (file.path / "tokenizer.json").string()};
  const Json document = read_document(spec);
  Json config = read_optional(file.path / "special_tokens_map.json");
  config.update(read_optional(file.path / "tokenizer_config.json"));
  try {
    read_stages(document, spec);
    read_added_tokens(document, config, spec);
    read_special_ids(config, file.metadata, spec);
  } catch (const Json::exception& error) {
    fail("{} or the tokenizer_config.json beside it is damaged: {}", spec.source, printable(error.what()));
  }
  return spec;
}

}  // namespace silt
