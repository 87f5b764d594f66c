#include "pocket/rank_sketch.h"

#include <algorithm>
#include <set>
#include <vector>

#include "formats/conversion.h"
#include "formats/module_tensors.h"
#include "tensor/quant/blocks.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t rank_group = 16;  // the fewest weights that share a scale in any format
constexpr size_t sketched_columns = 1024;

// IQ1 to IQ3 choose several weights at once from a codebook. GPTQ and its like, which a folder's config does not
// always name, pass each weight's error on to the next.
bool rounds_singly(const ModelFile& file, const HostTensor& matrix) {
  const std::string_view type = info(matrix.type).name;
  if (type.starts_with("IQ") && !type.starts_with("IQ4")) return false;
  if (file.tensors.contains(matrix.name) || file.packed_u32.contains(matrix.name)) return true;
  return ModuleTensors(file, matrix.name).dtype("weight") == "F8_E4M3";
}

// Layouts reorder a matrix's rows, but none moves the first. The columns differ only in a DeltaNet's output.
bool has_fixed_columns(std::string_view name) {
  return !name.ends_with("ssm_out.weight") && !name.ends_with("out_proj.weight");
}

// Nothing for a tensor that is no matrix.
std::optional<std::vector<float>> first_row(const ModelFile& file, const std::string& name) {
  const std::optional<LazyTensor> quantized = find_quantized(file, name);
  const LazyTensor tensor = quantized ? *quantized : lazy_copy(file.tensor(name));
  const HostTensor& matrix = tensor.outline;
  if (matrix.rows() == 1 || matrix.columns() % 32 != 0) return std::nullopt;
  if (!rounds_singly(file, matrix)) return std::vector<float>();
  std::vector<std::byte> bytes(matrix.row_bytes());
  tensor.write_row(0, bytes.data());
  std::vector<float> row(matrix.columns());
  dequantize(matrix.type, bytes.data(), row);
  return row;
}

bool has_discordant_pair(std::string_view a, std::string_view b) {
  const size_t size = std::min(a.size(), b.size());
  for (size_t at = 0; at < size; ++at) {
    for (size_t other = at - at % rank_group; other < at; ++other) {
      if ((a[at] - a[other]) * (b[at] - b[other]) < 0) return true;
    }
  }
  return false;
}

}  // namespace

std::string rank_sketch(const Model& model) {
  std::string sketch;
  std::set<std::string> seen;
  for (const std::string& name : model.totals().names) {
    if (!seen.insert(name).second || !has_fixed_columns(name)) continue;
    const std::optional<std::vector<float>> row = first_row(model.file(), name);
    if (!row) continue;
    for (size_t at = 0; at < std::min(row->size(), sketched_columns); ++at) {
      const std::span<const float> group = std::span(*row).subspan(at - at % rank_group, rank_group);
      sketch += static_cast<char>('a' + std::ranges::count_if(group, [&](float value) { return value < (*row)[at]; }));
    }
    sketch += '\n';
  }
  return sketch;
}

// One layout may fuse matrices that another keeps apart, so the shorter list must be a subsequence of the longer.
bool sketches_agree(std::string_view first, std::string_view second) {
  if (std::ranges::count(first, '\n') > std::ranges::count(second, '\n')) std::swap(first, second);
  while (!first.empty()) {
    const std::string_view row = take_line(first);
    do {
      if (second.empty()) return false;
    } while (has_discordant_pair(row, take_line(second)));
  }
  return true;
}

}  // namespace silt
