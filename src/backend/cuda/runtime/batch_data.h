// A batch's metadata in device memory. None of it is a kernel argument, so one CUDA graph serves any batch of its size.
#pragma once

#include <vector>

#include "backend/batch.h"
#include "backend/cuda/runtime/device.h"

namespace silt::cuda {

// A KV page holds, for each layer, the F16 keys [kv_heads, page_tokens, head_size] and then the values. In Q8_0, a
// head has its int8 codes [page_tokens, head_size] and then its F16 scales [page_tokens, head_size / 32]. A recurrent
// state holds, for each layer, the F32 matrices [value_heads, value_size, key_size] and then the conv state [3,
// channels].
struct DeviceState : State {
  Buffer memory;
  size_t bytes = 0;
};

struct DeviceNeurons : Neurons {
  Buffer gate;
  Buffer up;
  Buffer down;
  int width = 0;
};

struct RowData {
  uint16_t* const* pages;
  int token;
  int position;
  int span;
  int output;  // its index among the outputs, or -1
  RopePosition rope;
};

struct SpanData {
  const float* state_in;
  float* state_out;
  float* rollback_state;
  int first_row;
  int rows;
  int rollback_rows;
  int image_count;
  const ImageGrid* images;
};

// Rows of one span.
struct RowTile {
  static constexpr int max_rows = 64;

  int first_row;
  int rows;
};

// Neighbouring rows that see the same neurons.
struct PocketTile {
  static constexpr int max_rows = 8;

  const float* gate;
  const float* up;
  const float* down;
  int neurons;
  int first_row;
  int rows;
};

struct PocketTiles {
  const PocketTile* tiles = nullptr;
  int count = 0;

  bool operator==(const PocketTiles&) const = default;
};

struct SamplingData {
  const TokenCount* seen;
  const uint32_t* allowed;  // or none
  uint64_t seed;
  int seen_count;
  int top_k;
  int alternatives;
  float temperature;
  float top_p;
  float min_p;
  float repeat_penalty;
  float presence_penalty;
  float frequency_penalty;
};

struct TargetData {
  const Target::Entry* entries;
  int count;
  float rest;
  float weight;
};

// What the sampler writes, in host memory.
struct SampleResult {
  int32_t token;
  float log_probability;
  int count;
  TokenScore alternatives[Sampling::max_alternatives];
};

// K splits keep the SMs busy in a short prompt, and only cost time in a long one. They change the order of the sums, so
// the whole prompt's length decides, however it is cut into chunks.
inline constexpr int short_prompt_rows = 256;
inline constexpr int interleaved_step_rows = 512;
inline constexpr int max_split_rows = interleaved_step_rows + short_prompt_rows;

// In a decode batch, spans and pocket tiles are padded with empty ones to one a row, and there are no row tiles.
// The view then depends on the counts of rows and outputs alone.
struct BatchView {
  Role role = Role::prefill;
  int row_count = 0;
  int output_count = 0;
  int span_count = 0;
  int decode_rows = 0;  // the first rows and spans decode; the others have row tiles
  int decode_spans = 0;
  int split_rows = 0;  // the first rows, which decode or belong to short prompts
  bool is_long_prompt = false;
  int row_tile_count = 0;
  int max_neurons = 0;  // that a span may see
  int max_length = 0;   // the longest sequence's length; in prefill only
  const RowData* rows = nullptr;
  const int32_t* outputs = nullptr;
  const SpanData* spans = nullptr;
  const RowTile* row_tiles = nullptr;
  std::array<PocketTiles, pocket_layers> pocket;
  const SamplingData* sampling = nullptr;  // or none
  const TargetData* targets = nullptr;

  int prefill_rows() const { return row_count - decode_rows; }
  int prefill_spans() const { return span_count - decode_spans; }
  bool operator==(const BatchView&) const = default;
};

class BatchUploader {
 public:
  explicit BatchUploader(Device& device) : device_(device) {}

  // The view is valid until the next call.
  BatchView upload(const Batch& batch);

 private:
  Device& device_;
  std::vector<std::byte> staged_;
  Buffer memory_;  // as large as staged_
};

}  // namespace silt::cuda
