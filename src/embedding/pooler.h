// An encoder, compiled for a backend: runs ragged batches of inputs, and pools each input's states into one vector.
#pragma once

#include <memory>

#include "embedding/encoder_input.h"
#include "models/embedding_config.h"
#include "models/encoder.h"

namespace silt {

class Pooler {
 public:
  // No input has more than `max_tokens`. The activations and the KV cache may take `memory` bytes. The backend and the
  // encoder must outlive this.
  Pooler(Backend& backend, const Encoder& encoder, Pooling pooling, int max_tokens, size_t memory = SIZE_MAX,
         int layers = INT32_MAX);

  // How many of these inputs make one batch: at least one, of any length.
  size_t batch_size(std::span<const EncoderInput> inputs) const;

  // Takes one batch of inputs, none of them empty.
  std::vector<std::vector<float>> run(std::span<const EncoderInput> inputs);

 private:
  size_t cache_bytes(const EncoderInput& input) const;

  // Submits the batch, which has these inputs' spans, and adds its share to their vectors.
  void run_spans(std::span<const EncoderInput> inputs, Batch batch, std::span<std::vector<float>> pooled);

  Backend& backend_;
  const Encoder& encoder_;
  Pooling pooling_;
  BatchSizes sizes_;
  Encoder::Values values_;
  StateShape state_;
  int max_rows_ = 0;
  size_t cache_budget_ = 0;
  std::unique_ptr<Program> program_;
  std::vector<float> offsets_;
  std::vector<float> rotations_;
};

}  // namespace silt
