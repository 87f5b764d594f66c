#include "backend/cuda/ops/expert_cache.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = Experts::max_experts;
constexpr int slot_bits = 20;

// Values of last_use. An empty slot has 0.
constexpr uint64_t scanned = 1;
constexpr uint64_t first_time = 2;

__device__ int64_t first_tile(const CacheTables& cache, const CachedPart& part, int slot) {
  return ceil_div(slot * cache.slot_bytes + part.offset, part.tile_bytes);
}

// Called by the whole block.
__device__ int least_recently_used(const CacheTables& cache) {
  uint64_t inverted = 0;
  for (int slot = threadIdx.x; slot < cache.slot_count; slot += threads) {
    inverted = Max{}(inverted, ~(cache.last_use[slot] << slot_bits | static_cast<uint64_t>(slot)));
  }
  return static_cast<int>(~block_reduce(inverted, Max{}) & ((uint64_t{1} << slot_bits) - 1));
}

// One block, with a thread per expert. The op's own experts are the most recently used, so none evicts another. With
// `is_scan`, the missing ones are then the first to go: under plain LRU, a batch that needs more experts than the cache
// holds would replace all of it and hit nothing.
__global__ void __launch_bounds__(threads)
    assign_slots(const __grid_constant__ CacheTables cache, const __grid_constant__ CachedLayer layer,
                 const float* choices, int assignments, bool is_scan) {
  __shared__ bool is_chosen[threads];
  __shared__ int missing[threads];
  __shared__ int misses;
  begin_kernel();
  const int expert = threadIdx.x;
  const uint64_t now = first_time + cache.counts->clock;
  is_chosen[expert] = false;
  if (threadIdx.x == 0) misses = 0;
  __syncthreads();
  for (int assignment = threadIdx.x; assignment < assignments; assignment += threads) {
    is_chosen[static_cast<int>(choices[assignment])] = true;
  }
  __syncthreads();
  if (is_chosen[expert]) {
    const int slot = cache.slot_of[layer.first_key + expert];
    if (slot >= 0) cache.last_use[slot] = now;
    if (slot < 0) missing[atomicAdd(&misses, 1)] = expert;
  }
  const int chosen = __syncthreads_count(is_chosen[expert]);

  for (int miss = 0; miss < misses; ++miss) {
    const int slot = least_recently_used(cache);
    if (threadIdx.x == 0) {
      const int key = layer.first_key + missing[miss];
      if (const int evicted = cache.key_of[slot]; evicted >= 0) cache.slot_of[evicted] = -1;
      cache.key_of[slot] = key;
      cache.slot_of[key] = slot;
      cache.last_use[slot] = now;
      cache.misses[miss] = {missing[miss], slot};
    }
    __syncthreads();
  }

  for (int part = 0; part < expert_parts && is_chosen[expert]; ++part) {
    cache.first_tiles[part * Experts::max_experts + expert] =
        static_cast<int>(first_tile(cache, layer.parts[part], cache.slot_of[layer.first_key + expert]));
  }
  if (is_scan && static_cast<int>(threadIdx.x) < misses) cache.last_use[cache.misses[threadIdx.x].y] = scanned;
  if (threadIdx.x == 0) {
    ++cache.counts->clock;
    cache.counts->lookups.hits += chosen - misses;
    cache.counts->lookups.misses += misses;
    cache.counts->misses = misses;
  }
}

// Reads the host's memory over the bus. It does not release the next kernel early, since that one takes weights for
// constant from its start.
__global__ void __launch_bounds__(threads)
    copy_misses(const __grid_constant__ CacheTables cache, const __grid_constant__ CachedLayer layer) {
  await_inputs();
  const int misses = cache.counts->misses;
  for (int miss = 0; miss < misses; ++miss) {
    const int2 place = cache.misses[miss];
    for (const CachedPart& part : layer.parts) {
      const auto* from = reinterpret_cast<const uint4*>(part.first + place.x * part.step);
      auto* to = reinterpret_cast<uint4*>(cache.slots + first_tile(cache, part, place.y) * part.tile_bytes);
      const auto count = static_cast<int>(part.bytes / sizeof(uint4));
      for (int at = blockIdx.x * threads + threadIdx.x; at < count; at += gridDim.x * threads) to[at] = from[at];
    }
  }
}

CachedPart describe_part(const Weight* stack, int first_row, int row_step, int rows, int64_t& slot_bytes) {
  const Matrix matrix = matrix_of(stack);
  const int64_t tile_bytes = int64_t{matrix.chunks} * matrix.packed_block_bytes;
  const CachedPart part{matrix.packed_block(first_row / tile_rows, 0), row_step / tile_rows * tile_bytes,
                        rows / tile_rows * tile_bytes, tile_bytes, slot_bytes};
  slot_bytes += part.bytes + tile_bytes;
  return part;
}

}  // namespace

template <class Element>
Element* ExpertCache::own(size_t count, int fill) {
  std::byte* memory = memory_.emplace_back(device_.allocate(count * sizeof(Element), "the cache of experts")).get();
  check(cudaMemsetAsync(memory, fill, count * sizeof(Element), device_.stream()), "clear memory");
  return reinterpret_cast<Element*>(memory);
}

ExpertCache::ExpertCache(Device& device, const Graph& graph, size_t bytes) : device_(device) {
  int keys = 0;
  int most_in_layer = 0;
  for (const Op& any : graph.ops) {
    const auto* op = std::get_if<Experts>(&any);
    if (op == nullptr || as_offloaded(op->down) == nullptr) continue;
    int64_t slot_bytes = 0;
    layers_[op->down] = {{describe_part(op->gate, 0, op->gate_row(1), op->hidden(), slot_bytes),
                          describe_part(op->up, op->up_row(0), op->gate_row(1), op->hidden(), slot_bytes),
                          describe_part(op->down, 0, op->down_row(1), op->down_row(1), slot_bytes)},
                         keys};
    tables_.slot_bytes = std::max(tables_.slot_bytes, slot_bytes);
    keys += graph.width(op->logits);
    most_in_layer = std::max(most_in_layer, graph.width(op->logits));
  }
  if (layers_.empty()) return;
  tables_.slot_count =
      static_cast<int>(std::clamp<size_t>(bytes / tables_.slot_bytes, most_in_layer, std::min(keys, 1 << slot_bits)));
  tables_.slots = own<std::byte>(tables_.slot_count * tables_.slot_bytes, 0);
  tables_.slot_of = own<int>(keys, 0xff);
  tables_.key_of = own<int>(tables_.slot_count, 0xff);
  tables_.last_use = own<uint64_t>(tables_.slot_count, 0);
  tables_.first_tiles = own<int>(expert_parts * Experts::max_experts, 0);
  tables_.misses = own<int2>(Experts::max_experts, 0);
  tables_.counts = own<CacheTables::Counts>(1, 0);
}

void ExpertCache::fetch(const CachedLayer& layer, const float* choices, int assignments, Run& run) const {
  const bool is_scan = assignments * std::ssize(layers_) > tables_.slot_count;
  run.launch(assign_slots, {dim3(1), threads}, tables_, layer, choices, assignments, is_scan);
  run.launch(copy_misses, {dim3(run.device.sm_count()), threads}, tables_, layer);
}

ExpertLookups ExpertCache::lookups() const {
  CacheTables::Counts counts{};
  if (tables_.counts != nullptr) device_.download(&counts, tables_.counts, sizeof counts);
  return counts.lookups;
}

}  // namespace silt::cuda
