// The context in which an op launches its kernels, and the launch function of each op.
#pragma once

#include <algorithm>

#include "backend/cuda/runtime/batch_data.h"
#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/weights.h"
#include "graph/memory_plan.h"

namespace silt::cuda {

class Blas;
class ExpertCache;

inline constexpr int max_decode_rows = 256;

// Up to this many rows, and in any decode batch, no matmul goes to cuBLAS.
inline constexpr int max_fused_dequant_rows = 160;

inline constexpr int delta_chunk_rows = 32;  // of Gated DeltaNet's chunkwise form

inline constexpr size_t polled_arena_bytes = size_t{8} << 20U;

// A bump allocator for one op's temporary memory. It is reset for the next op.
class Scratch {
 public:
  static constexpr size_t alignment = 256;

  Scratch() = default;
  explicit Scratch(std::byte* memory) : start_(reinterpret_cast<uintptr_t>(memory)) {}

  template <class Element>
  Element* take(int64_t count) {
    auto* taken = reinterpret_cast<Element*>(start_ + used_);  // NOLINT(performance-no-int-to-ptr)
    used_ += round_up(static_cast<size_t>(count) * sizeof(Element), alignment);
    peak_ = std::max(peak_, used_);
    return taken;
  }

  void reset() { used_ = 0; }
  size_t peak() const { return peak_; }

 private:
  uintptr_t start_ = 0;  // an integer, since a dry run counts from null
  size_t used_ = 0;
  size_t peak_ = 0;
};

struct Run {
  Device& device;
  Blas& blas;
  const Graph& graph;
  const MemoryPlan& plan;
  const ExpertCache* expert_cache = nullptr;
  Type kv_type = Type::f16;
  bool fp8_prefill = false;
  BatchView batch;
  std::span<const GivenRows> embedded;  // the batch's, on the host
  bool dry_run = false;                 // launches nothing, and only measures the scratch memory
  float* arena = nullptr;
  Scratch scratch;
  Scratch operands[2];  // double buffer in which one matmul's epilogue stages the next one's F16 input
  int handoffs = 0;
  const Linear* staged = nullptr;      // the op whose input was staged there last
  std::span<const Op> later;           // the remaining ops, up to the next whose weights are offloaded
  Scratch counters;                    // zeroed; a kernel must leave them zeroed
  std::byte* polled_arenas = nullptr;  // two, used by alternate chains; all not_ready except for `stale_polled`
  std::span<std::byte> stale_polled;
  std::span<const int> last_uses;  // by value: the index of its last reader, or the op count for a result
  SampleResult* samples = nullptr;

  float* at(Value value) const { return value && !dry_run ? arena + plan.offsets[value.id] : nullptr; }
  int next_index() const { return static_cast<int>(later.data() - graph.ops.data()); }
  int width(Value value) const { return graph.width(value); }
  int rows(Value value) const { return graph.shape(value).rows == Rows::tokens ? batch.row_count : batch.output_count; }

  // The first rows, whose matmuls sum by K splits.
  int split_rows(Value value) const {
    return device.has_wgmma() && graph.shape(value).rows == Rows::tokens ? batch.split_rows : rows(value);
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), const LaunchShape& shape, std::type_identity_t<Parameters>... arguments) {
    if (dry_run || shape.blocks.x == 0 || shape.blocks.y == 0 || shape.blocks.z == 0) return;
    device.launch_overlapped(batch.role == Role::decode || batch.row_count <= max_fused_dequant_rows, kernel, shape,
                             arguments...);
  }
};

// Fuses as many of the remaining ops as possible into one chain kernel. Returns false if it took none.
bool try_chain(Run& run);

void enqueue(const Embed& op, Run& run);
void enqueue(const RmsNorm& op, Run& run);
void enqueue(const Linear& op, Run& run);
void enqueue(const Glu& op, Run& run);
void enqueue(const Add& op, Run& run);
void enqueue(const Select& op, Run& run);
void enqueue(const Attention& op, Run& run);
void enqueue(const DeltaNet& op, Run& run);
void enqueue(const Pocket& op, Run& run);
void enqueue(const Sample& op, Run& run);
void enqueue(const CrossEntropy& op, Run& run);
void enqueue(const LinearBackward& op, Run& run);
void enqueue(const RmsNormBackward& op, Run& run);
void enqueue(const GluBackward& op, Run& run);
void enqueue(const SelectBackward& op, Run& run);
void enqueue(const AttentionBackward& op, Run& run);
void enqueue(const DeltaNetBackward& op, Run& run);
void enqueue(const SelectBlocks& op, Run& run);
void enqueue(const Experts& op, Run& run);
void enqueue(const StreamNorm& op, Run& run);
void enqueue(const Silu& op, Run& run);
void enqueue(const ReadStreams& op, Run& run);
void enqueue(const WriteStreams& op, Run& run);
void enqueue(const MatchStreams& op, Run& run);
void enqueue(const EmbedNgrams& op, Run& run);
void enqueue(const DilatedConvolution& op, Run& run);
void enqueue(const ExpertsBackward& op, Run& run);
void enqueue(const StreamNormBackward& op, Run& run);
void enqueue(const SiluBackward& op, Run& run);
void enqueue(const ReadStreamsBackward& op, Run& run);
void enqueue(const WriteStreamsBackward& op, Run& run);
void enqueue(const LayerNorm& op, Run& run);
void enqueue(const Gelu& op, Run& run);
void enqueue(const BidirectionalAttention& op, Run& run);

// By a kernel, so it does not queue behind the copy engine's transfers. Both sides are padded as a value is.
void enqueue_copy(Value shape, const float* from, float* to, Run& run);

void enqueue_norm(Value x, const Norm& norm, float* out, Run& run);

}  // namespace silt::cuda
