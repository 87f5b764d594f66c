// Plans a chain: gathers its ops, assigns their tiles to thread blocks, and routes their outputs.
#include "backend/cuda/chain/chain.h"

#include <set>
#include <tuple>

namespace silt::cuda {
namespace {

constexpr int min_pass_packed_blocks = 3 * consumer_warps;
constexpr int max_split_k_rows = 4;              // for more, matmul/split_k.cu is faster
constexpr int reserved_shared_bytes = 8 * 1024;  // for the kernels before and after, which overlap with a chain
constexpr int float_bytes = sizeof(float);
constexpr int row_factor_bytes = max_chained_rows * float_bytes;

int shared_budget(const Device& device) {
  return device.max_shared_bytes() - (device.runs_sm_90_code() ? reserved_shared_bytes : 0);
}

int halves_bytes(const ChainedMatmul& matmul) { return matmul.rows.value * row_stride(matmul.chunks.value) * 16; }

int factor_bytes(const ChainedMatmul& matmul) {
  return round_up(2 * matmul.rows.value * matmul.chunks.value * float_bytes, 16);
}

// The factors, and a FusedStreamWrite's scales and squares.
int side_bytes(const ChainedMatmul& matmul) {
  const int folded = matmul.chunks.value * chunk_columns + max_chained_rows * matmul.write.stream_chunks.value;
  return row_factor_bytes + factor_bytes(matmul) + (matmul.write.y != nullptr ? folded : 0) * float_bytes;
}

// The partial sums of one tile of each matrix.
int sum_bytes(const ChainedMatmul& matmul) {
  return matmul.matrices * matmul.chunks.value * matmul.rows.value * tile_rows * float_bytes;
}

// The partial sums of enough packed blocks to keep the warps busy for a pass.
int min_sum_bytes(const ChainedMatmul& matmul) {
  return ceil_div(min_pass_packed_blocks, matmul.matrices * matmul.chunks.value) * sum_bytes(matmul);
}

// The shared memory that a matmul needs besides the ring buffer.
int work_bytes(const ChainedMatmul& matmul) {
  return side_bytes(matmul) + halves_bytes(matmul) + min_sum_bytes(matmul);
}

// The segments that have thread blocks and outputs of their own.
template <class AnyMatmul>
auto assignments_of(AnyMatmul& matmul) {
  const auto count = std::ranges::count_if(matmul.segments,
                                           [](const TileAssignment& assignment) { return assignment.matrix.rows > 0; });
  return std::span(matmul.segments, matmul.matrices > 1 ? 1 : count);
}

// Greedy load balancing: each further block of a split-K group goes to the segment with the most bytes per block.
ChainedMatmul assign_tiles(ChainedMatmul matmul, int split_groups, const Device& device) {
  const int chunks = split_groups > 1 ? matmul.split_chunks : matmul.input.chunks();
  const Matrix& first_matrix = matmul.segments[0].matrix;
  const Matrix& second = matmul.streams != nullptr ? first_matrix : matmul.segments[1].matrix;
  const bool alike = std::tie(first_matrix.codes, first_matrix.scales, first_matrix.zero) ==
                     std::tie(second.codes, second.scales, second.zero);
  matmul.interleave = FastDivisor(alike ? matmul.matrices : 1);
  matmul.split_groups = split_groups;
  matmul.rows = FastDivisor(matmul.input.rows);
  matmul.chunks = FastDivisor(chunks);
  matmul.last_chunks = FastDivisor(matmul.input.chunks() - (split_groups - 1) * chunks);
  matmul.group_blocks = FastDivisor(device.sm_count() / split_groups);
  const std::span<TileAssignment> assignments = assignments_of(matmul);
  const auto tiles = [](const TileAssignment& assignment) {
    return ceil_div(assignment.matrix.tiles(), assignment.blocks);
  };
  const auto bytes_per_block = [&](const TileAssignment& assignment) {
    return tiles(assignment) == 1 ? 0 : tiles(assignment) * assignment.matrix.packed_block_bytes;
  };
  for (TileAssignment& assignment : assignments) assignment.blocks = 1;
  for (auto given = std::ssize(assignments); given < matmul.group_blocks.value; ++given)
    ++std::ranges::max_element(assignments, {}, bytes_per_block)->blocks;
  int first = 0;
  for (TileAssignment& assignment : assignments) {
    assignment.block_tiles = tiles(assignment);
    matmul.writing_block = assignment.first_block = first;
    first += assignment.blocks;
  }
  return matmul;
}

// In multiplications of one packed block.
int estimated_cost(const ChainedMatmul& matmul) {
  constexpr int exchange_cost = 24;
  const int tiles = std::ranges::max(assignments_of(matmul), {}, &TileAssignment::block_tiles).block_tiles;
  return tiles * matmul.chunks.value + matmul.rows.value * matmul.chunks.value / 4 +
         (matmul.split_groups > 1 ? exchange_cost : 0);
}

TileAssignment make_assignment(const MatmulSegment& segment) {
  return {segment, nullptr, 0, FastDivisor(blocks_per_load(segment.matrix.codes))};
}

size_t split_sum_count(const ChainedMatmul& matmul) {
  return matmul.split_groups > 1 ? static_cast<size_t>(matmul.split_groups) * matmul.rows.value * matmul.sum_columns
                                 : 0;
}

size_t input_count(const ChainedMatmul& matmul) {
  return static_cast<size_t>(matmul.rows.value) * matmul.input.columns;
}

// Calls visit(output, its polled buffer, its element count) for each output of a matmul.
template <class Visit>
void each_output(ChainedMatmul& matmul, Visit visit) {
  const auto rows = static_cast<size_t>(matmul.rows.value);
  for (TileAssignment& assignment : assignments_of(matmul))
    visit(assignment.out, assignment.polled, rows * assignment.matrix.rows);
  if (matmul.write.y == nullptr) return;
  visit(matmul.write.normed, matmul.write.normed_polled, input_count(matmul));
  visit(matmul.write.out, matmul.write.out_polled, input_count(matmul));
}

size_t max_polled_bytes(std::span<ChainedMatmul> matmuls) {
  size_t bytes = 0;
  for (ChainedMatmul& matmul : matmuls) {
    bytes += split_sum_count(matmul) * float_bytes + 2 * Scratch::alignment;
    if (&matmul == &matmuls.back()) break;
    each_output(matmul, [&](float*, float*, size_t count) { bytes += count * float_bytes + Scratch::alignment; });
  }
  return bytes;
}

bool fits(const ChainedMatmul& matmul, const Device& device) { return work_bytes(matmul) <= shared_budget(device) / 2; }

// Uses split-K if that is faster; the result is bit-identical. A fused norm or GLU needs complete sums.
ChainedMatmul plan_matmul(const Matmul& source, const Device& device) {
  ChainedMatmul matmul{{.input = source.input,
                        .sum_columns = source.sum_columns,
                        .residual = source.residual,
                        .matrices = source.glu ? 2 : 1,
                        .split_chunks = source.split_chunks}};
  std::ranges::transform(std::span(source.segments, source.count), matmul.segments, make_assignment);
  const ChainedMatmul unsplit = assign_tiles(matmul, 1, device);
  if (source.glu || source.input.norm_scale != nullptr || source.input.rows > max_split_k_rows ||
      source.splits * source.count > device.sm_count())
    return unsplit;
  const ChainedMatmul split = assign_tiles(matmul, source.splits, device);
  return estimated_cost(split) < estimated_cost(unsplit) || !fits(unsplit, device) ? split : unsplit;
}

ChainedMatmul plan_matmul(const StreamRead& read, const Device& device) {
  ChainedMatmul matmul{
      {.input = read.low, .streams = read.x, .matrices = read.streams, .split_chunks = read.low.chunks()}};
  matmul.segments[0] = make_assignment({.matrix = read.matrix, .out = read.out});
  matmul.segments[0].matrix.rows = read.width;
  return assign_tiles(matmul, 1, device);
}

bool has_few_rows(Value value, const Run& run) { return run.rows(value) > 0 && run.rows(value) <= max_chained_rows; }

std::vector<ChainedMatmul> plan_matmuls(const Op& op, const Run& run) {
  std::vector<ChainedMatmul> matmuls;
  if (const auto* linear = std::get_if<Linear>(&op); linear != nullptr && has_few_rows(linear->x, run)) {
    for (int first = 0; first < std::ssize(linear->segments); first += Matmul::max_segments)
      matmuls.push_back(plan_matmul(describe_matmul(*linear, first, run), run.device));
  } else if (const auto* read = std::get_if<ReadStreams>(&op); read != nullptr && has_few_rows(read->x, run)) {
    if (const auto fused = describe_read(*read, run)) matmuls.push_back(plan_matmul(*fused, run.device));
  }
  return matmuls;
}

// Each split-K group's columns must lie in one stream, with a warp for each of their chunks and for every two of the
// stream's.
bool try_fusing_write(const StreamWrite& write, ChainedMatmul& matmul, const Device& device) {
  const int split_groups = ceil_div(matmul.input.chunks(), matmul.split_chunks);
  if (write.x == nullptr || write.gates == nullptr || write.normed != matmul.input.x ||
      matmul.input.norm_scale != nullptr || matmul.matrices > 1 || matmul.residual != nullptr ||
      write.width % (matmul.split_chunks * chunk_columns) != 0 || matmul.split_chunks > consumer_warps ||
      write.width > 2 * consumer_warps * chunk_columns ||
      split_groups * std::ssize(assignments_of(matmul)) > device.sm_count())
    return false;
  matmul = assign_tiles(matmul, split_groups, device);
  matmul.write = {write, nullptr, nullptr, FastDivisor(write.width / chunk_columns)};
  matmul.input.x = nullptr;  // no block reads it
  return true;
}

// Moves the next op from the run into the chain. A WriteStreams is fused with the matmul after it.
bool try_adding(std::vector<ChainedMatmul>& matmuls, Run& run) {
  const auto* write = std::get_if<WriteStreams>(&run.later.front());
  const size_t ops = write != nullptr ? 2 : 1;
  if (run.later.size() < ops) return false;
  std::vector<ChainedMatmul> added = plan_matmuls(run.later[ops - 1], run);
  if (added.empty() || matmuls.size() + added.size() > max_chain_length) return false;
  if (write != nullptr && !try_fusing_write(describe_write(*write, run), added.front(), run.device)) return false;
  if (!std::ranges::all_of(added, [&](const ChainedMatmul& matmul) { return fits(matmul, run.device); })) return false;
  added.insert(added.begin(), matmuls.begin(), matmuls.end());
  if (max_polled_bytes(added) > polled_arena_bytes) return false;
  matmuls = std::move(added);
  run.later = run.later.subspan(ops);
  return true;
}

// The outputs of these ops that later ops read.
std::set<const float*> live_outputs(std::span<const Op> ops, const Run& run) {
  std::set<const float*> outputs;
  for (const Op& op : ops) {
    for (const Value value : operands(op).writes) {
      if (run.last_uses[value.id] >= run.next_index()) outputs.insert(run.at(value));
    }
  }
  return outputs;
}

// The length of the prefix in which each matmul consumes the whole output of its predecessor. A block that computes an
// output there knows that all earlier matmuls have read their inputs, and needs no barrier.
size_t count_ordered(std::span<const ChainedMatmul> matmuls) {
  size_t count = 0;
  for (; count < matmuls.size() && matmuls[count].write.y == nullptr; ++count) {
    if (count == 0) continue;
    const std::span<const TileAssignment> before = assignments_of(matmuls[count - 1]);
    if (before.size() > 1 || matmuls[count].input.x != before[0].out) break;
  }
  return count;
}

// Connects producers to consumers with polled buffers. It goes backwards, because the memory plan reuses addresses.
void route(std::span<ChainedMatmul> matmuls, std::set<const float*> live, Scratch& polled) {
  const size_t ordered = count_ordered(matmuls);
  std::vector<const float**> readers;
  for (size_t index = matmuls.size(); index-- > 0;) {
    ChainedMatmul& matmul = matmuls[index];
    bool is_live = false;
    each_output(matmul, [&](float*& out, float*& own_polled, size_t count) {
      for (const float** reader : readers) {
        if (*reader != out) continue;
        if (own_polled == nullptr) own_polled = polled.take<float>(static_cast<int64_t>(count));
        *reader = own_polled;
      }
      if (live.erase(out) == 0) out = nullptr;
      is_live = is_live || out != nullptr;
    });
    if (is_live && index >= ordered) matmul.arrivals = polled.take<uint32_t>(2);
    if (matmul.split_groups > 1) matmul.split_sums = polled.take<float>(static_cast<int64_t>(split_sum_count(matmul)));
    readers.insert(readers.end(), {&matmul.input.x, &matmul.residual, &matmul.streams, &matmul.write.x,
                                   &matmul.write.gates, &matmul.write.y});
  }
}

int codebook_bytes(std::span<const ChainedMatmul> matmuls) {
  int bytes = 0;
  for (const ChainedMatmul& matmul : matmuls) {
    for (const TileAssignment& segment : matmul.segments)
      bytes = std::max(bytes, 1024 * segment.matrix.codebook_kilobytes);
  }
  return bytes;
}

// Lays out shared memory: the ring buffer, then each matmul's factors, operand and sums. Returns the ring's slot count.
int lay_out(std::span<ChainedMatmul> matmuls, int budget) {
  const int max_work = work_bytes(*std::ranges::max_element(matmuls, {}, work_bytes));
  const int slots = std::min(max_ring_slots, (budget - ring_barrier_bytes - max_work) / ring_slot_bytes);
  const int start = ring_barrier_bytes + slots * ring_slot_bytes;
  for (ChainedMatmul& matmul : matmuls) {
    const int sums_at = start + side_bytes(matmul) + halves_bytes(matmul);
    matmul.factors_at = start + row_factor_bytes;
    matmul.operand_at = start + side_bytes(matmul);
    matmul.sums_at = sums_at;
    matmul.pass_tiles = (budget - sums_at) / sum_bytes(matmul);
  }
  return slots;
}

}  // namespace

bool try_chain(Run& run) {
  if (run.dry_run) return false;  // the unfused kernels need more scratch memory
  const std::span<const Op> ops = run.later;
  std::vector<ChainedMatmul> matmuls;
  while (!run.later.empty() && try_adding(matmuls, run)) continue;
  if (matmuls.empty()) return false;

  std::byte* polled_arena = run.polled_arenas + (run.stale_polled.data() == run.polled_arenas ? polled_arena_bytes : 0);
  Scratch polled(polled_arena);
  route(matmuls, live_outputs(ops.first(ops.size() - run.later.size()), run), polled);
  const int codebooks_at = shared_budget(run.device) - codebook_bytes(matmuls);
  Chain chain{.count = static_cast<int>(matmuls.size()),
              .slots = FastDivisor(lay_out(matmuls, codebooks_at)),
              .codebooks_at = codebooks_at,
              .codebook_bytes = codebook_bytes(matmuls),
              .polled = {polled_arena, polled.peak()},
              .stale_polled = run.stale_polled};
  run.stale_polled = chain.polled;
  std::ranges::copy(matmuls, chain.matmuls);
  const auto next = std::ranges::find_if(run.later, [](const Op& op) { return std::holds_alternative<Linear>(op); });
  if (next != run.later.end() && has_few_rows(std::get<Linear>(*next).x, run))
    chain.matmuls[chain.count] = plan_matmuls(*next, run).front();
  enqueue_chain(chain, shared_budget(run.device), run);
  return true;
}

}  // namespace silt::cuda
