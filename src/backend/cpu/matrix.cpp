#include "backend/cpu/matrix.h"

#include <algorithm>
#include <cstring>

#include "tensor/quant/blocks.h"
#include "tensor/quant/grids.h"

namespace silt::cpu {
namespace {

constexpr size_t bytes_between_evictions = size_t{32} << 20;

// Where a stored block keeps its fields.
struct Fields {
  int bytes;
  int words;
  int words_at = 0;
  int lone_bytes;  // of the scale that is left over, if any
  int lone_at = 0;
  int first_mask = 0;  // words with a bit for each of 32 elements
  int masks = 0;

  explicit Fields(Type type) : bytes(info(type).block_bytes), words(bytes / 4), lone_bytes(bytes % 4) {
    if (type == Type::q3_k || type == Type::q6_k) lone_at = bytes - lone_bytes;
    if (lone_at == 0) words_at = lone_bytes;
    if (type == Type::q5_0 || type == Type::q5_1) masks = 1;
    if (type == Type::q5_1) first_mask = 1;
  }
};

enum class Direction : uint8_t { into_panel, out_of_panel };

// In a panel, the bit of element 4 * quad + i is bit `quad` of byte i, where a shift brings it to its code.
void permute_masks(std::byte* words, int count, Direction direction) {
  const auto swap = [](uint32_t x, uint32_t mask, uint32_t distance) {
    const uint32_t difference = (x ^ (x >> distance)) & mask;
    return x ^ difference ^ (difference << distance);
  };
  for (; count > 0; --count, words += 4) {
    uint32_t x = 0;
    std::memcpy(&x, words, 4);
    // Each round is an unshuffle: it separates the even bits from the odd ones. Five rounds restore the word.
    for (int round = direction == Direction::into_panel ? 2 : 3; round > 0; --round) {
      x = swap(swap(swap(swap(x, 0x22222222, 1), 0x0c0c0c0c, 2), 0x00f000f0, 4), 0x0000ff00, 8);
    }
    std::memcpy(words, &x, 4);
  }
}

void make_packed_panel(const Fields& fields, const FloatKernels& kernels, const std::byte* rows, int64_t row_bytes,
                       std::byte* panel) {
  const int lanes = kernels.lanes;
  for (const std::byte* block = rows; block < rows + row_bytes; block += fields.bytes, panel += fields.bytes * lanes) {
    kernels.transpose(block + fields.words_at, row_bytes, fields.words, panel, 4 * lanes);
    permute_masks(panel + 4 * lanes * fields.first_mask, lanes * fields.masks, Direction::into_panel);
    std::byte* lone = panel + 4 * lanes * fields.words;
    for (int lane = 0; fields.lone_bytes == 1 && lane < lanes; ++lane) lone[lane] = block[lane * row_bytes];
    for (int lane = 0; fields.lone_bytes == 2 && lane < lanes; ++lane) {
      std::memcpy(lone + 2 * lane, block + lane * row_bytes + fields.lone_at, 2);
    }
  }
}

void read_packed_row(const Matrix& matrix, int row, int lanes, float* out) {
  const Fields fields(matrix.type);
  const int elements = info(matrix.type).block_elements;
  const int lane = row % lanes;
  std::array<std::byte, 256> block{};
  std::byte* words = block.data() + fields.words_at;
  for (int column = 0; column < matrix.columns; column += elements) {
    const std::byte* panel = matrix.panel(row - lane, column, lanes);
    for (int word = 0; word < fields.words; ++word) std::memcpy(words + 4 * word, panel + 4 * (word * lanes + lane), 4);
    std::memcpy(&block[fields.lone_at], panel + 4 * lanes * fields.words + fields.lone_bytes * lane, fields.lone_bytes);
    permute_masks(words + 4 * fields.first_mask, fields.masks, Direction::out_of_panel);
    dequantize(matrix.type, block.data(), {out + column, static_cast<size_t>(elements)});
  }
}

void read_float_row(const Matrix& matrix, int row, int lanes, float* out) {
  const int size = info(matrix.type).block_bytes;
  const int within = row % (2 * lanes);
  const int place = matrix.type == Type::bf16 ? within % lanes * 2 + within / lanes : within;
  const std::byte* element = matrix.panel(row - within) + place * size;
  for (int column = 0; column < matrix.columns; ++column, element += 2 * lanes * size) {
    dequantize(matrix.type, element, {out + column, 1});
  }
}

constexpr auto spread_rows = [] {
  std::array<uint32_t, grid_rows.size()> rows{};
  for (const Grid& grid : all_grids) {
    for (int row = grid.first; row < grid.first + grid.rows; ++row) {
      for (int i = 0; i < grid.width; ++i) rows[row] |= grid.digit(grid_rows[row], i) << (i % 4 * 8 + i / 4 * 4);
    }
  }
  return rows;
}();

}  // namespace

const uint32_t* const spread_grid_rows = spread_rows.data();

void repack_panel(const HostTensor& tensor, int first_row, const Kernels& kernels, std::byte* to) {
  const auto row_bytes = static_cast<int64_t>(tensor.row_bytes());
  std::span<const std::byte> rows = tensor.bytes.subspan(first_row * row_bytes);
  std::vector<std::byte> padded;
  if (std::ssize(rows) < kernels.panel_width() * row_bytes) {
    padded.resize(kernels.panel_width() * row_bytes);
    std::ranges::copy(rows, padded.begin());
    rows = padded;
  }
  const FloatKernels& floats = kernels.floats;
  if (!is_packed(tensor.type))
    return floats.make_panel(tensor.type, rows.data(), static_cast<int>(tensor.columns()), to);
  for (const int64_t offset : {int64_t{0}, floats.lanes * row_bytes}) {
    make_packed_panel(Fields(tensor.type), floats, &rows[offset], row_bytes, to + offset);
  }
}

Memory make_panels(const HostTensor& tensor, const Kernels& kernels, ThreadPool& pool, Slabs& slabs) {
  const int width = kernels.panel_width();
  const size_t size = width * tensor.row_bytes();
  const int total = divide_up(static_cast<int>(tensor.rows()), width);
  Memory memory = slabs.allocate(total * size, tensor.name);
  const auto batch = static_cast<int>(bytes_between_evictions / size + 1);
  for (int first = 0; first < total; first += batch) {
    const int count = std::min(batch, total - first);
    const int parts = std::min(count, pool.size());  // long runs, so that threads seldom fault on the same page
    pool.run(parts, [&](int part, int /*thread*/) {
      for (int index = first + count * part / parts; index < first + count * (part + 1) / parts; ++index) {
        repack_panel(tensor, index * width, kernels, memory.get() + index * size);
      }
    });
    const std::span<const std::byte> rest = tensor.bytes.subspan(first * size);
    tensor.evict(rest.first(std::min(rest.size(), count * size)));
  }
  return memory;
}

void read_row(const Matrix& matrix, int row, int lanes, float* out) {
  if (!matrix.panels) return dequantize(matrix.type, matrix.table.row(row), {out, static_cast<size_t>(matrix.columns)});
  is_packed(matrix.type) ? read_packed_row(matrix, row, lanes, out) : read_float_row(matrix, row, lanes, out);
}

}  // namespace silt::cpu
