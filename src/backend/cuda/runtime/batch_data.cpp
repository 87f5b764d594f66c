#include "backend/cuda/runtime/batch_data.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "graph/graph.h"

namespace silt::cuda {
namespace {

constexpr size_t min_bytes = 64 * 1024;

// Packs arrays into a host buffer, and returns the addresses that they will have on the device. Arrays that do not fit
// are only counted.
class Packer {
 public:
  Packer(std::span<std::byte> staged, const std::byte* on_device) : staged_(staged), on_device_(on_device) {}

  size_t size() const { return size_; }

  template <class Element>
  const Element* reserve(size_t count) {
    const size_t start = round_up(size_, alignof(std::max_align_t));
    size_ = start + count * sizeof(Element);
    return reinterpret_cast<const Element*>(on_device_ + std::min(start, staged_.size()));
  }

  template <class Element>
  void fill(const Element* reserved, std::span<const std::type_identity_t<Element>> elements) {
    if (size_ > staged_.size() || elements.empty()) return;
    std::memcpy(staged_.data() + (reinterpret_cast<const std::byte*>(reserved) - on_device_),
                std::as_bytes(elements).data(), elements.size_bytes());
  }

  template <class Element>
  const Element* append(std::span<const Element> elements) {
    const auto* reserved = reserve<Element>(elements.size());
    fill(reserved, elements);
    return reserved;
  }

 private:
  std::span<std::byte> staged_;
  const std::byte* on_device_;
  size_t size_ = 0;
};

template <class Element>
Element* memory_of(const State* state) {
  return state == nullptr ? nullptr : reinterpret_cast<Element*>(static_cast<const DeviceState*>(state)->memory.get());
}

std::vector<SpanData> describe_spans(const Batch& batch) {
  std::vector<SpanData> spans;
  int row = 0;
  for (const Span& span : batch.spans) {
    spans.push_back({memory_of<float>(span.state_in), memory_of<float>(span.state_out),
                     memory_of<float>(span.rollback_state), row, span.rows,
                     span.rollback_state == nullptr ? 0 : span.rollback_rows, static_cast<int>(span.images.size())});
    row += span.rows;
  }
  return spans;
}

std::vector<RowTile> cut_row_tiles(std::span<const SpanData> spans) {
  std::vector<RowTile> tiles;
  for (const SpanData& span : spans) {
    for (int row = 0; row < span.rows; row += RowTile::max_rows) {
      tiles.push_back({span.first_row + row, std::min(RowTile::max_rows, span.rows - row)});
    }
  }
  return tiles;
}

int count_split_rows(const Batch& batch) {
  const int all_rows = batch.rows();
  int rows = 0;
  for (int index = 0; index < std::ssize(batch.spans); ++index) {
    const Span& span = batch.spans[index];
    const bool is_long = (span.prompt_rows > 0 ? span.prompt_rows : all_rows) > short_prompt_rows;
    if ((index >= batch.decode_spans && is_long) || rows + span.rows > max_split_rows) break;
    rows += span.rows;
  }
  return rows;
}

PocketTile start_pocket_tile(const NeuronRange& range) {
  if (range.neurons == nullptr || range.begin == range.end) return {};
  const auto& neurons = static_cast<const DeviceNeurons&>(*range.neurons);
  const auto first = [&](const Buffer& matrix) {
    return reinterpret_cast<const float*>(matrix.get()) + int64_t{range.begin} * neurons.width;
  };
  return {first(neurons.gate), first(neurons.up), first(neurons.down), range.end - range.begin};
}

std::vector<PocketTile> cut_pocket_tiles(const Batch& batch, int slot) {
  std::vector<PocketTile> tiles;
  int row = 0;
  for (const Span& span : batch.spans) {
    PocketTile tile = start_pocket_tile(span.pocket[slot]);
    for (const int end = row + span.rows; row < end; ++row) {
      if (tiles.empty() || tiles.back().rows == PocketTile::max_rows || tiles.back().gate != tile.gate ||
          tiles.back().neurons != tile.neurons) {
        tile.first_row = row;
        tiles.push_back(tile);
      }
      ++tiles.back().rows;
    }
  }
  return tiles;
}

std::vector<RowData> describe_rows(const Batch& batch, Packer& packer) {
  std::vector<RowData> rows;
  std::vector<uint16_t*> pages;
  for (int index = 0; index < std::ssize(batch.spans); ++index) {
    const Span& span = batch.spans[index];
    pages.resize(std::min<size_t>(span.pages.size(), ceil_div(span.position + span.rows, page_tokens)));
    for (size_t page = 0; page < pages.size(); ++page) pages[page] = memory_of<uint16_t>(span.pages[page]);
    uint16_t* const* table = packer.append<uint16_t*>(pages);
    for (int row = 0; row < span.rows; ++row) {
      rows.push_back({table, batch.tokens.empty() ? 0 : batch.tokens[rows.size()], span.position + row, index, -1,
                      span.rope_at(span.position + row)});
    }
  }
  for (int output = 0; output < std::ssize(batch.outputs); ++output) rows[batch.outputs[output]].output = output;
  return rows;
}

std::vector<SamplingData> describe_sampling(const Batch& batch, Packer& packer) {
  std::vector<SamplingData> all;
  all.reserve(batch.sampling.size());
  for (const Sampling& s : batch.sampling) {
    all.push_back({packer.append(s.seen), s.allowed.empty() ? nullptr : packer.append(s.allowed), s.seed,
                   static_cast<int>(s.seen.size()), s.top_k, s.alternatives, s.temperature, s.top_p, s.min_p,
                   s.repeat_penalty, s.presence_penalty, s.frequency_penalty});
  }
  return all;
}

const TargetData* pack_targets(const Batch& batch, Packer& packer) {
  const auto* reserved = packer.reserve<TargetData>(batch.targets.size());
  std::vector<TargetData> all;
  all.reserve(batch.targets.size());
  for (const Target& target : batch.targets) {
    all.push_back({packer.append(target.entries), static_cast<int>(target.entries.size()), target.rest, target.weight});
  }
  packer.fill(reserved, all);
  return all.empty() ? nullptr : reserved;
}

// The arrays that the view points to come first, so that their addresses are stable. Those whose sizes change from step
// to step follow.
BatchView pack(const Batch& batch, Packer& packer) {
  BatchView view{.role = batch.role, .row_count = batch.rows(), .output_count = static_cast<int>(batch.outputs.size())};
  std::vector<SpanData> spans = describe_spans(batch);
  if (batch.role == Role::decode) {
    spans.resize(view.row_count);
    view.decode_rows = view.decode_spans = view.split_rows = view.row_count;
    view.max_neurons = std::numeric_limits<int>::max();
  } else {
    view.decode_spans = batch.decode_spans;
    for (const SpanData& span : std::span(spans).first(view.decode_spans)) view.decode_rows += span.rows;
    view.split_rows = count_split_rows(batch);
    view.is_long_prompt = batch.spans.size() == 1 && batch.spans[0].prompt_rows > interleaved_step_rows;
    const std::vector<RowTile> row_tiles = cut_row_tiles(std::span(spans).subspan(view.decode_spans));
    view.row_tile_count = static_cast<int>(row_tiles.size());
    view.row_tiles = packer.append<RowTile>(row_tiles);
    for (const Span& span : batch.spans) view.max_length = std::max(view.max_length, span.position + span.rows);
  }
  view.span_count = static_cast<int>(spans.size());
  view.spans = packer.reserve<SpanData>(spans.size());
  for (int slot = 0; slot < pocket_layers; ++slot) {
    std::vector<PocketTile> tiles = cut_pocket_tiles(batch, slot);
    if (batch.role == Role::decode) tiles.resize(view.row_count);
    for (const PocketTile& tile : tiles) view.max_neurons = std::max(view.max_neurons, tile.neurons);
    view.pocket[slot] = {packer.append<PocketTile>(tiles), static_cast<int>(tiles.size())};
  }
  view.outputs = packer.append<int32_t>(batch.outputs);
  view.rows = packer.reserve<RowData>(view.row_count);
  if (!batch.sampling.empty()) view.sampling = packer.reserve<SamplingData>(batch.sampling.size());
  view.targets = pack_targets(batch, packer);
  for (size_t index = 0; index < batch.spans.size(); ++index)
    spans[index].images = packer.append(batch.spans[index].images);
  packer.fill(view.spans, spans);
  packer.fill(view.rows, describe_rows(batch, packer));
  packer.fill(view.sampling, describe_sampling(batch, packer));
  return view;
}

}  // namespace

BatchView BatchUploader::upload(const Batch& batch) {
  Packer packer(staged_, memory_.get());
  const BatchView view = pack(batch, packer);
  if (packer.size() > staged_.size()) {
    const size_t bytes = std::max(2 * packer.size(), min_bytes);
    memory_ = device_.allocate(bytes, "a batch");
    staged_.resize(bytes);
    return upload(batch);
  }
  device_.upload(memory_.get(), staged_.data(), packer.size());
  return view;
}

}  // namespace silt::cuda
