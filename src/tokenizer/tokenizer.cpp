#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "text/characters.h"
#include "tokenizer/bpe.h"
#include "tokenizer/spec.h"
#include "tokenizer/steps.h"

namespace silt {
namespace {

constexpr size_t longest_added_token = 1024;
constexpr size_t longest_text = 1'000'000'000;
constexpr size_t counted_excess = 65536;  // tokens, beyond twice the context

// A GGUF names one end token and config.json often another, but a model may end its turn with any of these.
constexpr std::array<std::string_view, 5> usual_stops{"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>",
                                                      "<|end_of_text|>"};

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; });
}

StringList token_bytes(const TokenizerSpec& spec) {
  std::map<int32_t, std::string_view> added;
  for (const AddedToken& token : spec.added) {
    if (token.text.size() > longest_added_token || valid_utf8_size(token.text) != token.text.size()) {
      fail("{} is damaged: the added token {} is not UTF-8 of at most {} bytes", spec.source, token.id,
           longest_added_token);
    }
    added[token.id] = token.text;
  }
  int32_t count = spec.spellings.size();
  while (count > 0 && spec.spellings[count - 1].empty()) --count;
  if (count == 0) fail("{} has an empty vocabulary", spec.source);
  if (!added.empty()) count = std::max(count, added.rbegin()->first + 1);
  StringList bytes;
  for (int32_t id = 0; id < count; ++id) {
    if (const auto found = added.find(id); found != added.end()) {
      bytes.push_back(found->second);
    } else {
      bytes.push_back(id < spec.spellings.size() ? unspell(spec.spellings[id]) : "");
    }
  }
  return bytes;
}

std::vector<bool> control_flags(const TokenizerSpec& spec, int32_t count) {
  std::vector<bool> flags(count);
  for (const AddedToken& token : spec.added) flags[token.id] = token.control;
  return flags;
}

// Control tokens are always looked for before NFC, while it is still known which bytes are a user's.
AddedTokenFinder make_finder(const TokenizerSpec& spec, bool after_nfc) {
  std::vector<AddedToken> chosen;
  for (AddedToken token : spec.added) {
    if (after_nfc != (token.normalized && !token.control)) continue;
    if (after_nfc && spec.nfc) token.text = to_nfc(token.text);
    chosen.push_back(std::move(token));
  }
  return AddedTokenFinder(std::move(chosen));
}

}  // namespace

struct Tokenizer::Tables {
  StringList bytes;
  std::vector<bool> control;
  Bpe bpe;
  Splitter splitter;
  AddedTokenFinder before_nfc;
  AddedTokenFinder after_nfc;
  bool nfc;
  std::optional<int32_t> start;
  std::optional<int32_t> end;
  std::optional<int32_t> closing;
  bool adds_start;
  std::vector<int32_t> stops;

  explicit Tables(const TokenizerSpec& spec)
      : bytes(token_bytes(spec)),
        control(control_flags(spec, bytes.size())),
        bpe(spec, control),
        splitter(spec),
        before_nfc(make_finder(spec, false)),
        after_nfc(make_finder(spec, true)),
        nfc(spec.nfc),
        start(known(spec.start)),
        end(known(spec.end)),
        closing(known(spec.closing)),
        adds_start(spec.adds_start && start) {
    collect_stops(spec);
  }

  std::optional<int32_t> known(std::optional<int64_t> id) const {
    if (!id || *id < 0 || *id >= bytes.size()) return std::nullopt;
    return static_cast<int32_t>(*id);
  }

  void collect_stops(const TokenizerSpec& spec) {
    if (end) stops.push_back(*end);
    for (const int64_t id : spec.stops) {
      if (const auto stop = known(id)) stops.push_back(*stop);
    }
    for (const std::string_view name : usual_stops) {
      const auto found = std::ranges::find(spec.added, name, &AddedToken::text);
      if (found != spec.added.end()) stops.push_back(found->id);
    }
    std::ranges::sort(stops);
    stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  }

  std::vector<int32_t> encode(std::string_view input, const std::vector<bool>& from_user,
                              std::optional<int> context) const {
    if (input.size() > longest_text) fail("the text is larger than the limit of {}", human_bytes(longest_text));
    if (const size_t valid = valid_utf8_size(input); valid != input.size()) {
      fail("the text is not UTF-8: it has the byte {} at offset {}", printable(input.substr(valid, 1)), valid);
    }
    std::vector<int32_t> tokens;
    const size_t enough = context ? 2 * static_cast<size_t>(*context) + counted_excess : SIZE_MAX;
    const TextSink merge = [&](std::string_view piece) {
      bpe.encode(piece, tokens, enough);
      if (tokens.size() <= enough) return;
      // Agents shorten their history when they read these words.
      throw PromptTooLong(text("prompt is too long: at least {} tokens > {} maximum context length", enough, *context));
    };
    const TextSink split = [&](std::string_view plain) { splitter.split(plain, merge); };
    before_nfc.cut(input, from_user, tokens, [&](std::string_view raw) {
      const std::string changed = nfc && !is_ascii(raw) ? to_nfc(raw) : "";
      const std::string_view normal = changed.empty() ? raw : changed;
      after_nfc.cut(normal, std::vector<bool>(normal.size()), tokens, split);
    });
    return tokens;
  }
};

Tokenizer::Tokenizer(const ModelFile& file)
    : tables_(std::make_unique<Tables>(file.container == Container::gguf ? read_gguf_tokenizer(file.metadata)
                                                                         : read_folder_tokenizer(file))) {}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view raw, std::optional<int> context) const {
  return tables_->encode(raw, std::vector<bool>(raw.size()), context);
}

std::vector<int32_t> Tokenizer::encode(std::span<const PromptPart> prompt, std::optional<int> context) const {
  std::string joined;
  std::vector<bool> from_user;
  for (const PromptPart& part : prompt) {
    joined += part.text;
    from_user.resize(joined.size(), part.from_user);
  }
  return tables_->encode(joined, from_user, context);
}

std::string_view Tokenizer::bytes(int32_t token) const { return tables_->known(token) ? tables_->bytes[token] : ""; }

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string decoded;
  for (const int32_t token : tokens) decoded += bytes(token);
  return decoded;
}

int Tokenizer::size() const { return tables_->bytes.size(); }

bool Tokenizer::is_control(int32_t token) const { return tables_->known(token) && tables_->control[token]; }

std::optional<int32_t> Tokenizer::start_token() const { return tables_->start; }

std::optional<int32_t> Tokenizer::end_token() const { return tables_->end; }

std::optional<int32_t> Tokenizer::closing_token() const { return tables_->closing; }

bool Tokenizer::adds_start_token() const { return tables_->adds_start; }

const std::vector<int32_t>& Tokenizer::stop_tokens() const { return tables_->stops; }

}  // namespace silt
