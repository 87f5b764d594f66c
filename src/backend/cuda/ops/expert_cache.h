// An LRU cache of experts in GPU memory, for stacks that stay in pinned host memory. A slot holds the three matrices of
// one expert of any layer. Kernels look up, evict and copy, so a decode step remains one CUDA graph; and since every
// miss is copied, results do not depend on what was cached.
#pragma once

#include <unordered_map>

#include "backend/backend.h"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {

inline constexpr int expert_parts = 3;  // gate, up and down

// Kernels address a matrix by tiles, whose size differs by type. So a part starts at the first whole tile, counted from
// the start of the cache, at or after its offset in the slot; the slot has a tile of padding for it.
struct CachedPart {
  const std::byte* first;  // expert 0's, on the host
  int64_t step;            // to the next expert's
  int64_t bytes;
  int64_t tile_bytes;
  int64_t offset;
};

struct CachedLayer {
  CachedPart parts[expert_parts];
  int first_key;  // an expert's key is this plus its index
};

// In GPU memory.
struct CacheTables {
  struct Counts {
    uint64_t clock;
    ExpertLookups lookups;
    int misses;  // of the last op
  };

  std::byte* slots;
  int64_t slot_bytes;
  int slot_count;
  int* slot_of;        // by key, or -1
  int* key_of;         // by slot, or -1
  uint64_t* last_use;  // by slot
  int* first_tiles;    // [part, expert], for the experts that the last op uses
  int2* misses;        // of the last op: the expert and its new slot
  Counts* counts;
};

class ExpertCache {
 public:
  // For the graph's offloaded Experts ops. It takes about `bytes`, and has at least a slot for each expert of a layer.
  ExpertCache(Device& device, const Graph& graph, size_t bytes);

  const CachedLayer& layer_of(const Experts& op) const { return layers_.at(op.down); }
  const std::byte* slots() const { return tables_.slots; }
  const int* first_tiles(int part) const { return tables_.first_tiles + part * Experts::max_experts; }

  // Brings the chosen experts in and sets their first_tiles().
  void fetch(const CachedLayer& layer, const float* choices, int assignments, Run& run) const;

  ExpertLookups lookups() const;  // waits

 private:
  template <class Element>
  Element* own(size_t count, int fill);

  Device& device_;
  std::unordered_map<const Weight*, CachedLayer> layers_;  // by down matrix
  std::vector<Buffer> memory_;
  CacheTables tables_{};
};

}  // namespace silt::cuda
