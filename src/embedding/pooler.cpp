#include "embedding/pooler.h"

#include <algorithm>

#include "base/error.h"
#include "engine/sequence.h"

namespace silt {

Pooler::Pooler(Backend& backend, const Encoder& encoder, Pooling pooling, int max_tokens, size_t memory, int layers)
    : backend_(backend), encoder_(encoder), pooling_(pooling), sizes_(backend.batch_sizes()) {
  Graph graph;
  values_ = encoder.forward(graph, pooling == Pooling::mean ? Rows::tokens : Rows::outputs, layers);
  graph.result(values_.out);
  state_ = graph.state;
  // With a KV cache a long input is prefilled in chunks. Bidirectional attention needs all of it at once.
  max_rows_ = state_.page > 0 ? sizes_.prefill : std::max(sizes_.prefill, max_tokens);
  const Capacity capacity{max_rows_, sizes_.decode};
  const size_t needed = backend.program_bytes(graph, capacity);
  if (needed > memory) {
    fail("not enough memory: a batch needs {}, and the weights leave {}", human_bytes(needed), human_bytes(memory));
  }
  cache_budget_ = memory - needed;
  program_ = backend.compile(graph, capacity);
}

size_t Pooler::cache_bytes(const EncoderInput& input) const {
  return backend_.state_bytes(StateKind::page, state_) * ((input.tokens.size() + page_tokens - 1) / page_tokens);
}

size_t Pooler::batch_size(std::span<const EncoderInput> inputs) const {
  size_t count = 0;
  int64_t rows = 0;
  for (size_t bytes = 0; count < std::min<size_t>(inputs.size(), sizes_.decode); ++count) {
    rows += std::ssize(inputs[count].tokens);
    bytes += cache_bytes(inputs[count]);
    if (rows > sizes_.prefill || bytes > cache_budget_) break;
  }
  return std::max<size_t>(count, 1);
}

std::vector<std::vector<float>> Pooler::run(std::span<const EncoderInput> inputs) {
  const auto first_length = static_cast<int>(inputs[0].tokens.size());
  // Other models may have taken memory since this one was loaded.
  const size_t room = first_length > max_rows_ ? std::min(cache_budget_, backend_.free_bytes()) : cache_budget_;
  if (const size_t needed = cache_bytes(inputs[0]); needed > room) {
    fail("not enough memory: an input of {} tokens needs {}, and {} is left; split it", first_length,
         human_bytes(needed), human_bytes(room));
  }
  std::vector<std::vector<float>> pooled(inputs.size(), std::vector<float>(encoder_.width()));
  std::vector<Sequence> sequences;
  sequences.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) sequences.emplace_back(backend_, state_);
  for (int done = 0; done < first_length; done += max_rows_) {  // more than once only for a lone input
    Batch batch;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const int left = static_cast<int>(inputs[index].tokens.size()) - done;
      batch.spans.push_back(sequences[index].extend(std::min(left, max_rows_)));
    }
    run_spans(inputs, std::move(batch), pooled);
  }
  return pooled;
}

void Pooler::run_spans(std::span<const EncoderInput> inputs, Batch batch, std::span<std::vector<float>> pooled) {
  std::vector<size_t> owners;  // the input of each row of the result
  offsets_.clear();
  rotations_.clear();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const EncoderInput& input = inputs[index];
    const Span& span = batch.spans[index];
    const int chosen = pooling_ == Pooling::first ? 0 : static_cast<int>(input.tokens.size()) - 1;
    for (int position = span.position; position < span.position + span.rows; ++position) {
      if (pooling_ == Pooling::mean || position == chosen) owners.push_back(index);
      if (pooling_ != Pooling::mean && position == chosen) batch.outputs.push_back(std::ssize(batch.tokens));
      batch.tokens.push_back(input.tokens[position]);
      encoder_.append_offsets(position, position < input.second_segment ? 0 : 1, offsets_);
      encoder_.append_rotations(position, rotations_);
    }
  }
  if (values_.offsets) program_->write(values_.offsets, offsets_);
  if (values_.rotations) program_->write(values_.rotations, rotations_);
  program_->submit(batch);
  if (owners.empty()) return;
  const float* state = program_->read(values_.out).data();
  for (const size_t index : owners) {
    const float share = pooling_ == Pooling::mean ? 1 / static_cast<float>(inputs[index].tokens.size()) : 1;
    for (float& sum : pooled[index]) sum += share * *state++;
  }
}

}  // namespace silt
