#include "tokenizer/bpe.h"

#include <bit>
#include <functional>
#include <queue>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

// GPT-2 spells a visible Latin-1 byte as itself, and the other 68 as U+0100 onwards.
struct Alphabet {
  std::array<std::string, 256> letters;  // by byte, in UTF-8
  std::array<int, 256 + 68> bytes{};     // by code point; -1 if it is no letter

  Alphabet() {
    bytes.fill(-1);
    int next_spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const int code = visible ? byte : next_spare++;
      letters[byte] = to_utf8(code);
      bytes[code] = byte;
    }
  }
};

const Alphabet alphabet;

std::string spell(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) spelling += alphabet.letters[byte];
  return spelling;
}

size_t table_size(int32_t entries) { return std::bit_ceil(static_cast<size_t>(entries) * 3 / 2 + 1); }

}  // namespace

std::string unspell(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const auto [code, size] = character_at(spelling, at);
    if (code >= alphabet.bytes.size() || alphabet.bytes[code] < 0) return std::string(spelling);
    at += size;
    bytes += static_cast<char>(alphabet.bytes[code]);
  }
  return bytes;
}

Bpe::Bpe(const TokenizerSpec& spec, const std::vector<bool>& forbidden)
    : spellings_(spec.spellings),
      forbidden_(forbidden),
      ignore_merges_(spec.ignore_merges),
      ids_(table_size(spec.spellings.size()), none),
      merges_(table_size(spec.merges.size())) {
  for (int32_t id = 0; id < spellings_.size(); ++id) {
    if (spellings_[id].empty()) continue;
    longest_spelling_ = std::max(longest_spelling_, spellings_[id].size());
    if (int32_t& slot = ids_[token_slot(spellings_[id])]; slot == none) slot = id;
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const int32_t id = find(alphabet.letters[byte]);
    byte_tokens_[byte] = id != none && forbidden_[id] ? none : id;
  }
  add_merges(spec);
}

size_t Bpe::token_slot(std::string_view spelling) const {
  const size_t mask = ids_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(spelling)&mask;
  while (ids_[slot] != none && spellings_[ids_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

size_t Bpe::merge_slot(int32_t left, int32_t right) const {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const size_t mask = merges_.size() - 1;
  size_t slot = ((static_cast<uint64_t>(left) * max_tokens + right) * golden_ratio >> 32) & mask;
  while (merges_[slot].left != none && (merges_[slot].left != left || merges_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void Bpe::add_merges(const TokenizerSpec& spec) {
  std::string joined;
  for (int32_t rank = 0; rank < spec.merges.size(); ++rank) {
    const std::string_view both = spec.merges[rank];
    const size_t space = both.find(' ');
    const std::string_view left = both.substr(0, space);
    const std::string_view right = space == std::string_view::npos ? "" : both.substr(space + 1);
    const Merge merge{find(left), find(right), rank, find(joined.assign(left).append(right))};
    if (merge.left == none || merge.right == none || merge.result == none) {
      fail("{} is damaged: its merge \"{}\" names a token that is not in the vocabulary", spec.source, printable(both));
    }
    if (!forbidden_[merge.result]) merges_[merge_slot(merge.left, merge.right)] = merge;
  }
}

// A merge leaves its result in the left symbol's place, and `none` in the right one's.
void Bpe::merge(std::vector<int32_t>& symbols) const {
  const auto count = static_cast<int32_t>(symbols.size());
  struct Neighbours {
    int32_t before;
    int32_t after;
  };
  std::vector<Neighbours> links(symbols.size());
  for (int32_t at = 0; at < count; ++at) links[at] = {at - 1, at + 1};
  const auto merge_at = [&](int32_t at) {
    if (at < 0 || symbols[at] == none || links[at].after == count) return Merge{};
    return merges_[merge_slot(symbols[at], symbols[links[at].after])];
  };

  using Candidate = std::pair<int32_t, int32_t>;  // rank, place
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto propose = [&](int32_t at) {
    if (const int32_t rank = merge_at(at).rank; rank != none) candidates.emplace(rank, at);
  };
  for (int32_t at = 0; at < count; ++at) propose(at);
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge current = merge_at(at);
    if (current.rank != rank) continue;  // one of the pair has been merged since
    const int32_t right = links[at].after;
    symbols[at] = current.result;
    symbols[right] = none;
    links[at].after = links[right].after;
    if (links[at].after != count) links[links[at].after].before = at;
    propose(links[at].before);
    propose(at);
  }
}

std::vector<int32_t> Bpe::encode_window(std::string_view bytes) const {
  std::vector<int32_t> symbols;
  symbols.reserve(bytes.size());
  for (const unsigned char byte : bytes) {
    if (byte_tokens_[byte] != none) symbols.push_back(byte_tokens_[byte]);
  }
  merge(symbols);
  std::erase(symbols, none);
  return symbols;
}

// A long piece is encoded in overlapping windows, so that time is linear and the merges need little memory. This is
// exact: tokens are a text's encoding if each two neighbours are the encoding of their own bytes. A window starts
// with the last tokens so far, and so joins them if it gives the first of those again. Otherwise the overlap doubles.
void Bpe::encode(std::string_view piece, std::vector<int32_t>& tokens, size_t enough) const {
  const bool may_be_whole = ignore_merges_ && piece.size() <= longest_spelling_;
  if (const int32_t whole = may_be_whole ? find(spell(piece)) : none; whole != none && !forbidden_[whole]) {
    tokens.push_back(whole);
    return;
  }
  constexpr size_t new_bytes_per_overlap = 256;
  const size_t first = tokens.size();
  for (size_t overlap = 8; !piece.empty() && tokens.size() <= enough;) {
    const size_t kept = tokens.size() - std::min(overlap, tokens.size() - first);
    const std::string_view fresh = piece.substr(0, overlap * new_bytes_per_overlap);
    std::string window;
    for (const int32_t token : std::span(tokens).subspan(kept)) window += unspell(spellings_[token]);
    const std::vector<int32_t> encoded = encode_window(window.append(fresh));
    if (kept > first && encoded.front() != tokens[kept]) {
      overlap *= 2;
      continue;
    }
    tokens.resize(kept);
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
    piece.remove_prefix(fresh.size());
  }
}

}  // namespace silt
