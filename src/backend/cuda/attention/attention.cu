// FlashAttention over the paged KV cache, on the tensor cores, a page at a time. Heads are padded to 64, 128 or 256.
//
// In prefill a block takes a tile of rows and one head, and each warp 16 of the rows. Decode is split-KV, as in
// Flash-Decoding: a block takes one row, the query heads of one KV head and a split of the pages, and each warp 16 keys
// of every page.
#include "backend/cuda/attention/warpgroup_prefill.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_queries = 16;
constexpr int max_splits = 64;
constexpr int min_split_pages = 2;

// The KV pages that a block reads, and a warp's causal mask.
struct KvRange {
  uint16_t* const* pages;
  int kv_head;
  int first_page;
  int end_page;
  int end_position;  // of the keys that are written
  int first_masked;  // the position after the warp's first query
  bool idle;
};

__device__ void prefetch_page(const AttentionParams& op, uint16_t* page, int kv_head) {
  const int share = op.head_words() / 2;
  const uint16_t* start = op.keys_in(page, kv_head) + warp_index() / 2 * op.keys_to_values();
  warp_prefetch(start + warp_index() % 2 * share, share * sizeof(uint16_t));
}

// A quantised page is expanded in place. Each 16 bytes of the tile first receive their eight codes and the aligned pair
// of scales that holds theirs; the thread that asked for them then replaces them with eight F16 numbers.
template <int size, class Visit>
__device__ __forceinline__ void each_own_cell(Visit visit) {
#pragma unroll 2
  for (int cell = threadIdx.x; cell < page_tokens * size / 8; cell += threads)
    visit(cell / (size / 8), cell % (size / 8) * 8);
}

template <int size>
__device__ __forceinline__ void start_quantized_load(const AttentionParams& op, Tile<size> tile, const uint16_t* from,
                                                     int present_rows) {
  each_own_cell<size>([&](int row, int column) {
    const bool present = row < present_rows && column < op.size;
    const int element = present ? row * op.size + column : 0;
    cp_async_small<8>(tile.at(row, column), from + element / 2, present);
    cp_async_small<4>(tile.at(row, column + 4), from + page_tokens * op.key_words() + element / kv_block / 2 * 2,
                      present);
  });
}

template <int size>
__device__ __forceinline__ void finish_load(const AttentionParams& op, Tile<size> tile) {
  cp_async_wait_all();
  if (op.quantized) {
    each_own_cell<size>([&](int row, int column) {
      auto& cell = *reinterpret_cast<uint4*>(tile.at(row, column));
      const uint4 raw = cell;
      const int side = (row * op.size + column) / kv_block % 2;
      cell = to_half8(dequantize_kv({raw.x, raw.y}, static_cast<uint16_t>(raw.z >> 16 * side)));
    });
  }
  __syncthreads();
}

// Software pipeline: V loads during Q K^T, and the next K during P V.
template <int size, bool decode>
__device__ __forceinline__ void attend(const AttentionParams& op, const KvRange& range, Tile<size> queries,
                                       Tile<size> keys, OnlineSoftmax<size>& softmax) {
  constexpr int warp_keys = decode ? page_tokens / warps : page_tokens;
  const int first_key = decode ? warp_index() * warp_keys : 0;
  const Tile<size> values = keys.from_row(page_tokens);
  const float scale = op.score_scale() * std::numbers::log2e_v<float>;
  const auto start_load = [&](Tile<size> tile, const uint16_t* from, int page) {
    const int present_rows = range.end_position - page * page_tokens;
    if (op.quantized) return start_quantized_load(op, tile, from, present_rows);
    tile.template start_load<page_tokens, threads>(from, op.size, present_rows, op.size);
  };
  uint16_t* next = range.pages[range.first_page];
  start_load(keys, op.keys_in(next, range.kv_head), range.first_page);
  for (int page = range.first_page; page < range.end_page; ++page) {
    const bool more = page + 1 < range.end_page;
    const uint16_t* page_values = op.keys_in(next, range.kv_head) + op.keys_to_values();
    if (more) next = range.pages[page + 1];
    finish_load(op, keys);
    start_load(values, page_values, page);
    if (decode && more) prefetch_page(op, next, range.kv_head);
    float scores[warp_keys / 8][4] = {};
    if (!range.idle) {
      keys.from_row(first_key).add_dot_products(scores, queries);
      softmax.update(scores, scale, range.first_masked - page * page_tokens - first_key, decode ? 0 : 1);
    }
    finish_load(op, values);
    if (more) start_load(keys, op.keys_in(next, range.kv_head), page + 1);
    if (range.idle) continue;
#pragma unroll
    for (int key = 0; key < warp_keys; key += 16) {
      Half2 weights[4];
      to_a_fragment(weights, scores, key);
      values.mma_plain(softmax.accumulator, weights, first_key + key);
    }
  }
#pragma unroll
  for (float& total : softmax.row_sums) total = warp_sum<4>(total);
}

// The grid is [row, query heads and then KV heads]; a warp takes one head.
__global__ void __launch_bounds__(threads)
    prepare_rows(AttentionParams op, const RowData* rows, int first_row, uint16_t* queries) {
  __shared__ __align__(16) float scratch[warps][max_head_size];
  const int row = first_row + blockIdx.x;
  const RowData data = rows[row];
  const RopeAngles angles = op.rope_at(data.rope);
  begin_kernel();
  const int head = blockIdx.y * warps + warp_index();
  if (head < op.heads) {
    op.store(queries + op.out_at(row, head), op.prepared_query(row, head, angles, scratch[warp_index()]));
  } else if (const int kv_head = head - op.heads; kv_head < op.kv_heads) {
    const Float8 value = op.load(op.v + op.key_at(row, kv_head));
    const Float8 key = op.load(op.k + op.key_at(row, kv_head));
    op.cache(op.cached_key(data.pages, data.position, kv_head), data.position,
             op.prepare(key, op.preparation(op.k_norm, angles), scratch[warp_index()]), value);
  }
}

// The last rows go first, since they have the most keys to read.
template <int size>
__global__ void __launch_bounds__(threads)
    flash_prefill(AttentionParams op, BatchView batch, const uint16_t* prepared) {
  const RowTile tile = batch.row_tiles[batch.row_tile_count - 1 - blockIdx.x / op.heads];
  const int head = blockIdx.x % op.heads;
  const RowData first = batch.rows[tile.first_row];
  const int first_query = warp_index() * warp_queries;
  const int end = first.position + tile.rows;
  const Tile<size> queries{dynamic_shared<uint16_t>()};
  begin_kernel();
  queries.template start_load<RowTile::max_rows, threads>(prepared + op.out_at(tile.first_row, head),
                                                          op.heads * op.size, tile.rows, op.size);
  const KvRange range{first.pages,
                      head / op.group(),
                      0,
                      ceil_div(end, page_tokens),
                      end,
                      first.position + first_query + 1,
                      first_query >= tile.rows};
  OnlineSoftmax<size> softmax;
  attend<size, false>(op, range, queries.from_row(first_query), queries.from_row(RowTile::max_rows), softmax);
  store_gated(op, softmax, tile.first_row + first_query, tile.rows - first_query, head);
}

// Each split's partial result for each row and head.
struct Splits {
  float* accumulators;  // [row, head, split, size]
  float2* weights;      // [row, head, split]: the softmax's maximum and sum

  // For batch invariance, the position alone decides.
  static __device__ int count(int position) {
    return min(max_splits, ceil_div(position / page_tokens + 1, min_split_pages));
  }
};

// Merges the warps' partial softmaxes of a split.
template <int size>
__device__ __forceinline__ void merge_warps(const AttentionParams& op, const OnlineSoftmax<size>& softmax,
                                            float* scratch, int heads, int64_t first_slot, const Splits& splits) {
  __shared__ float2 weights[warps][warp_queries];
  constexpr int stride = size + 8;
  __syncthreads();
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int head = result_row(2 * side);
    if (head >= heads) continue;
    if (lane_index() % 4 == 0) weights[warp_index()][head] = {softmax.row_max[side], softmax.row_sums[side]};
    float* accumulator = scratch + (warp_index() * warp_queries + head) * stride;
#pragma unroll
    for (int piece = 0; piece < size / 8; ++piece) {
      *reinterpret_cast<float2*>(accumulator + result_column(piece, 0)) = {softmax.accumulator[piece][2 * side],
                                                                           softmax.accumulator[piece][2 * side + 1]};
    }
  }
  __syncthreads();
  for (int head = warp_index(); head < heads; head += warps) {
    float2 merged{min_score, 0};
    for (int warp = 0; warp < warps; ++warp) merged.x = fmaxf(merged.x, weights[warp][head].x);
    Float8 accumulator{};
    for (int warp = 0; warp < warps; ++warp) {
      const float rescale = fast_exp2(weights[warp][head].x - merged.x);
      merged.y += rescale * weights[warp][head].y;
      accumulator = accumulator + op.load(scratch + (warp * warp_queries + head) * stride) * rescale;
    }
    const int64_t slot = first_slot + head * max_splits;
    op.store(splits.accumulators + slot * op.size, accumulator);
    if (lane_index() == 0) splits.weights[slot] = merged;
  }
  __syncthreads();
}

// The grid is [splits, up to 16 heads of a group, row]. Each block appends to the KV cache those rows of its span that
// it reads, so several blocks may write the same bits to one address.
template <int size>
__global__ void __launch_bounds__(threads) flash_decode(AttentionParams op, BatchView batch, Splits splits) {
  release_next_kernel();
  const int row = blockIdx.z;
  const RowData data = batch.rows[row];
  const int parts = ceil_div(op.group(), warp_queries);
  const int kv_head = blockIdx.y / parts;
  const int first_head = kv_head * op.group() + blockIdx.y % parts * warp_queries;
  const int heads = min(warp_queries, (kv_head + 1) * op.group() - first_head);
  const int count = Splits::count(data.position);
  const int pages = data.position / page_tokens + 1;
  if (static_cast<int>(blockIdx.x) >= count) return;
  const int first_new = data.position - (row - batch.spans[data.span].first_row);
  prefetch_page(op, data.pages[blockIdx.x * pages / count], kv_head);
  const Tile<size> queries{dynamic_shared<uint16_t>()};
  const Tile<size> keys = queries.from_row(warp_queries);
  float* scratch = reinterpret_cast<float*>(keys.data);
  float* warp_scratch = scratch + warp_index() * max_head_size;
  const auto set_query = [&](int head, const Float8& query) {
    if (8 * lane_index() < size) reinterpret_cast<uint4*>(queries.at(head))[lane_index()] = to_half8(query);
  };
  for (int head = warp_index(); head < warp_queries; head += warps) set_query(head, {});
  const auto rope_at = [&](int at) { return op.rope_at(RopePosition::of_text(at + data.rope.time - data.position)); };
  const auto for_queries = op.preparation(op.q_norm, rope_at(data.position));
  const int last_new = data.position - (warps - 1 - warp_index());  // this warp's, counting from the row's own
  auto for_key = op.preparation(op.k_norm, rope_at(last_new));
  uint16_t* place = op.cached_key(data.pages, max(last_new, 0), kv_head);
  await_inputs();

  const auto load_query = [&](int head) {
    return head < heads ? op.load(op.q + op.query_at(row, first_head + head)) : Float8{};
  };
  Float8 query = load_query(warp_index());
  Float8 next_query = load_query(warp_index() + warps);
  for (int at = last_new; at >= first_new; at -= warps) {
    const int owner = ((at / page_tokens + 1) * count - 1) / pages;  // the split that reads it
    if (owner % gridDim.x != blockIdx.x) continue;
    const Float8 key = op.load(op.k + op.key_at(row - (data.position - at), kv_head));
    const Float8 value = op.load(op.v + op.key_at(row - (data.position - at), kv_head));
    if (at != last_new) {
      for_key.angles = rope_at(at);
      place = op.cached_key(data.pages, at, kv_head);
    }
    op.cache(place, at, op.prepare(key, for_key, warp_scratch), value);
  }
#pragma unroll 1
  for (int head = warp_index(); head < heads; head += warps) {
    set_query(head, op.prepare(query, for_queries, warp_scratch));
    query = next_query;
    next_query = load_query(head + 2 * warps);
  }
  __syncthreads();
  for (int split = blockIdx.x; split < count; split += gridDim.x) {
    const KvRange range{data.pages,        kv_head,          split * pages / count, (split + 1) * pages / count,
                        data.position + 1, data.position + 1};
    OnlineSoftmax<size> softmax;
    attend<size, true>(op, range, queries, keys, softmax);
    merge_warps(op, softmax, scratch, heads, (int64_t{row} * op.heads + first_head) * max_splits + split, splits);
  }
}

// The grid is [head, row], with a thread for each column.
__global__ void __launch_bounds__(max_head_size) merge_splits(AttentionParams op, const RowData* rows, Splits splits) {
  constexpr int batch = 16;  // reads in flight
  release_next_kernel();
  const int count = Splits::count(rows[blockIdx.y].position);
  const int column = min(static_cast<int>(threadIdx.x), op.size - 1);
  const int64_t first_slot = (int64_t{blockIdx.y} * op.heads + blockIdx.x) * max_splits;
  await_inputs();
  const float gate = op.gated ? op.q[op.query_at(blockIdx.y, blockIdx.x) + op.size + column] : INFINITY;
  float* out = op.out + op.out_at(blockIdx.y, blockIdx.x) + column;
  float row_max = min_score;
  float total = 0;
  float accumulator = 0;
  for (int first = 0; first < count; first += batch) {
    float2 weights[batch];
    float accumulators[batch];
    float new_max = row_max;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int64_t slot = first_slot + first + i;
      weights[i] = first + i < count ? splits.weights[slot] : float2{min_score, 0};
      accumulators[i] = first + i < count ? splits.accumulators[slot * op.size + column] : 0;
      new_max = fmaxf(new_max, weights[i].x);
    }
    total *= fast_exp2(row_max - new_max);
    accumulator *= fast_exp2(row_max - new_max);
    row_max = new_max;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i >= count) break;
      const float rescale = fast_exp2(weights[i].x - new_max);
      total = fmaf(weights[i].y, rescale, total);
      accumulator = fmaf(accumulators[i], rescale, accumulator);
    }
  }
  if (column == threadIdx.x) *out = accumulator / total * sigmoid(gate);
}

template <int size>
void enqueue_padded(const AttentionParams& op, Run& run) {
  const auto tile_bytes = [](int queries) {
    return (queries + 2 * page_tokens) * Tile<size>::stride * sizeof(uint16_t);
  };
  const int rows = run.batch.decode_rows;
  if (run.batch.prefill_rows() > 0) {
    auto* queries = run.scratch.take<uint16_t>(int64_t{run.batch.row_count} * op.heads * op.size);
    prepare_heads(op, rows, queries, run);
    if (!warpgroup_prefill::try_enqueue<size>(op, queries, run)) {
      run.launch(flash_prefill<size>,
                 {dim3(run.batch.row_tile_count * op.heads), threads, tile_bytes(RowTile::max_rows)}, op, run.batch,
                 queries);
    }
  }
  const int64_t slots = int64_t{rows} * op.heads * max_splits;
  const Splits splits{run.scratch.take<float>(slots * op.size), run.scratch.take<float2>(slots)};
  const int parts = op.kv_heads * ceil_div(op.group(), warp_queries);
  const int parallel_blocks = std::clamp(2 * run.device.sm_count() / std::max(1, parts * rows), 1, max_splits);
  run.launch(flash_decode<size>, {dim3(parallel_blocks, parts, rows), threads, tile_bytes(warp_queries)}, op, run.batch,
             splits);
  run.launch(merge_splits, {dim3(op.heads, rows), round_up(op.size, 32)}, op, run.batch.rows, splits);
}

}  // namespace

void prepare_heads(const AttentionParams& op, int first_row, uint16_t* queries, Run& run) {
  const dim3 blocks(run.batch.row_count - first_row, ceil_div(op.heads + op.kv_heads, warps));
  run.launch(prepare_rows, {blocks, threads}, op, run.batch.rows, first_row, queries);
}

void enqueue(const Attention& op, Run& run) {
  if (try_sparse_attention(describe_attention(op, run), run)) return;
  const auto padded = op.head_size <= 64    ? enqueue_padded<64>
                      : op.head_size <= 128 ? enqueue_padded<128>
                                            : enqueue_padded<256>;
  padded(describe_attention(op, run), run);
}

}  // namespace silt::cuda
