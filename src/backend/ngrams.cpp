#include "backend/ngrams.h"

#include "base/error.h"
#include "graph/graph.h"
#include "tensor/quant/blocks.h"

namespace silt {
namespace {

constexpr int64_t max_ngram_length = 16;
constexpr int64_t max_embedding_width = 1 << 20;

int32_t& token_at(const Span& span, int position) {
  std::vector<int32_t>& tokens = span.pages[position / page_tokens]->tokens;
  tokens.resize(page_tokens);
  return tokens[position % page_tokens];
}

void read_row(const NgramTable& table, int64_t row, std::span<float> out) {
  const HostTensor* shard = table.shards.data();
  for (; row >= shard->rows(); ++shard) row -= shard->rows();
  dequantize(shard->type, shard->row(row), out);
}

void embed(const NgramTable& table, const Span& span, int position, std::span<float> out) {
  const size_t heads_each = table.sizes.size() / (table.multipliers.size() - 1);
  const size_t columns = out.size() / table.sizes.size();
  const auto term = [&](int32_t token, size_t back) {
    return static_cast<uint64_t>(token) * static_cast<uint64_t>(table.multipliers[back]);
  };
  uint64_t hash = term(token_at(span, position), 0);
  bool ended = false;
  for (size_t back = 1, head = 0; back < table.multipliers.size(); ++back) {
    const int32_t token = ended || --position < 0 ? table.end_token : token_at(span, position);
    ended = token == table.end_token;
    hash ^= term(token, back);
    for (; head < back * heads_each; ++head) {
      const auto row = static_cast<int64_t>(hash % static_cast<uint64_t>(table.sizes[head]));
      read_row(table, table.offsets[head] + row, out.subspan(head * columns, columns));
    }
  }
}

}  // namespace

void NgramTable::check() const {
  const HostTensor& first = shards.front();
  const int64_t length = std::ssize(multipliers);
  const int64_t heads = std::ssize(sizes);
  if (length < 2 || length > max_ngram_length || heads == 0 || heads % (length - 1) != 0 ||
      std::ssize(offsets) != heads || first.columns() < 1 || first.columns() > max_embedding_width / heads) {
    fail("{}: {} multipliers, {} sizes and {} offsets make no n-gram embedding with rows of {}", first.name, length,
         heads, offsets.size(), first.columns());
  }
  int64_t rows = 0;
  for (const HostTensor& shard : shards) {
    if (shard.columns() != first.columns()) fail("the rows of {} and {} differ in length", shard.name, first.name);
    rows += shard.rows();
  }
  for (int64_t head = 0; head < heads; ++head) {
    if (sizes[head] < 1 || offsets[head] < 0 || sizes[head] > rows - offsets[head]) {
      fail("{}: head {} reads {} rows from row {} on, but the n-gram table has {}", first.name, head, sizes[head],
           offsets[head], rows);
    }
  }
}

std::vector<float> embed_ngrams(const NgramTable& table, const Batch& batch) {
  const auto width = static_cast<size_t>(table.width());
  std::vector<float> rows(batch.tokens.size() * width);
  size_t row = 0;
  for (const Span& span : batch.spans) {
    for (int position = span.position; position < span.position + span.rows; ++position, ++row) {
      token_at(span, position) = batch.tokens[row];
      embed(table, span, position, std::span(rows).subspan(row * width, width));
    }
  }
  return rows;
}

}  // namespace silt
