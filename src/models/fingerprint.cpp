#include "models/fingerprint.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "formats/appendix.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"

namespace silt {
namespace {

std::string outline_of(const HostTensor& tensor) {
  return text("{} {} {}", info(tensor.type).name, tensor.rows(), tensor.columns());
}

std::string sample(const HostTensor& tensor, size_t start, size_t count) {
  const size_t row_bytes = tensor.row_bytes();
  std::string bytes;
  while (bytes.size() < count) {
    const size_t at = start + bytes.size();
    const auto* row = reinterpret_cast<const char*>(tensor.row(static_cast<int64_t>(at / row_bytes)));
    bytes.append(row + at % row_bytes, std::min(count - bytes.size(), row_bytes - at % row_bytes));
  }
  return bytes;
}

// By rows where an export has gaps between them. Otherwise the type may be only a stand-in, so the bytes decide.
uint64_t hash_every_byte(std::span<const HostTensor> tensors) {
  constexpr size_t resident_bytes = 8'000'000;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (const HostTensor& tensor : tensors) {
    const std::string outline = outline_of(tensor);
    XXH3_64bits_update(state.get(), outline.data(), outline.size());
    if (tensor.row_gap == 0) {
      for (size_t done = 0; done < tensor.bytes.size(); done += resident_bytes) {
        const auto part = tensor.bytes.subspan(done, std::min(resident_bytes, tensor.bytes.size() - done));
        XXH3_64bits_update(state.get(), part.data(), part.size());
        tensor.evict(part);
      }
      continue;
    }
    const int64_t rows = tensor.rows();
    const size_t row_bytes = tensor.row_bytes();
    const auto step = static_cast<int64_t>(resident_bytes / (row_bytes + 1) + 1);
    for (int64_t first = 0; first < rows; first += step) {
      const int64_t end = std::min(first + step, rows);
      for (int64_t row = first; row < end; ++row) XXH3_64bits_update(state.get(), tensor.row(row), row_bytes);
      tensor.evict({tensor.row(first), tensor.row(end - 1) + row_bytes});
    }
  }
  return XXH3_64bits_digest(state.get());
}

std::vector<Path> files_of_weights(const ModelFile& file) {
  std::vector<Path> paths;
  if (file.container == Container::gguf) {
    for (const std::string& part : gguf_part_names(file.path.string())) paths.emplace_back(part);
    return paths;
  }
  for (const std::string& shard : safetensors_shard_names(file.path)) paths.push_back(file.path / shard);
  if (file.appendix) paths.push_back(file.path / appendix_file_name);
  return paths;
}

// The second value guards the first against damage.
std::string cache_entry(uint64_t value) { return text("{:016x} {:016x}\n", value, mix(value, 0)); }

std::optional<uint64_t> recall(const Path& path) {
  try {
    const std::string entry = read_file(path, 100);
    uint64_t value = 0;
    std::from_chars(entry.data(), entry.data() + entry.size(), value, 16);
    return entry == cache_entry(value) ? std::optional(value) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void try_to_remember(const Path& path, uint64_t value) {
  try {
    replace_file(path, cache_entry(value));
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace

void Fingerprint::add_sample(const HostTensor& tensor) {
  constexpr size_t sample_bytes = 1024;
  const size_t size = tensor.row_gap == 0 ? tensor.bytes.size() : tensor.rows() * tensor.row_bytes();
  const size_t count = std::min(size, sample_bytes);
  const size_t last = size - count;
  sampled_ = hash(outline_of(tensor), sampled_);
  for (const size_t start : {size_t{0}, last / 2, last}) sampled_ = hash(sample(tensor, start, count), sampled_);
}

uint64_t Fingerprint::sampled() const { return sampled_ ^ (file_.appendix ? file_.appendix->salt : 0); }

void Fingerprint::add(const HostTensor& tensor) {
  if (names_.insert(tensor.name).second) tensors_.push_back(tensor);
}

// A file that changed just before it was opened could change again within one tick of its clock, so it has no entry.
std::optional<Path> Fingerprint::cache_path() const {
  constexpr auto coarsest_tick = std::chrono::seconds(2);
  try {
    uint64_t key = sampled();
    for (const Path& path : files_of_weights(file_)) {
      struct stat status{};
      if (stat(path.c_str(), &status) != 0) return std::nullopt;
      if (std::chrono::system_clock::from_time_t(status.st_ctime) + coarsest_tick > opened_) return std::nullopt;
      key = hash(text("{} {} {} {} {}", status.st_dev, status.st_ino, status.st_size, status.st_mtime, status.st_ctime),
                 key);
    }
    return cache_folder() / "fingerprints" / text("{:016x}", key);
  } catch (const Error&) {
    return std::nullopt;
  }
}

uint64_t Fingerprint::whole() {
  const std::lock_guard lock(hashing_);
  if (!whole_) {
    const std::optional<Path> path = cache_path();
    if (path) whole_ = recall(*path);
    if (!whole_) {
      whole_ = hash_every_byte(tensors_);
      if (path) try_to_remember(*path, *whole_);
    }
  }
  return *whole_ ^ (file_.appendix ? file_.appendix->salt : 0);
}

}  // namespace silt
