#include "hub/preview.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/integer_modules.h"
#include "formats/safetensors.h"
#include "models/embedding_config.h"
#include "models/loadable.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/wordpiece.h"

namespace silt {
namespace {

struct CannotPreview : std::exception {};

// A remote file as memory that reads as zeros wherever nothing was fetched, and takes no room there.
class SparseCopy {
 public:
  SparseCopy(const HubRevision& revision, std::string name, const DownloadProgress& progress)
      : revision_(revision), name_(std::move(name)), progress_(progress) {
    const size_t size = revision.files.at(name_).size;
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw CannotPreview();
    bytes_ = {static_cast<std::byte*>(start), size};
  }
  SparseCopy(const SparseCopy&) = delete;
  SparseCopy& operator=(const SparseCopy&) = delete;
  ~SparseCopy() { munmap(bytes_.data(), bytes_.size()); }

  std::span<const std::byte> bytes() const { return bytes_; }

  void fetch(size_t offset, size_t count) {
    constexpr size_t largest_page = 65536;
    const std::optional<std::string> part = fetch_range(revision_, name_, offset, count, progress_);
    const size_t lead = offset % largest_page;
    if (!part || mprotect(&bytes_[offset - lead], lead + count, PROT_READ | PROT_WRITE) != 0) throw CannotPreview();
    std::memcpy(&bytes_[offset], part->data(), count);
  }

  // Reads ahead by doubling, since a header's length may be unknown.
  void fetch_start(size_t end) {
    constexpr size_t first_bytes = 256'000;
    if (end <= fetched_) return;
    end = std::min(std::max({end, 2 * fetched_, first_bytes}), bytes_.size());
    fetch(fetched_, end - fetched_);
    fetched_ = end;
  }

 private:
  const HubRevision& revision_;
  std::string name_;
  const DownloadProgress& progress_;
  std::span<std::byte> bytes_;
  size_t fetched_ = 0;
};

void preview(const std::function<ModelFile()>& open) {
  try {
    const ModelFile file = open();
    check_loadable(file);
    if (is_bert(file)) {
      const WordPiece tokenizer(file, false);
    } else {
      const Tokenizer tokenizer(file);
    }
  } catch (const CannotPreview&) {
    return;
  } catch (const UnknownCodeWidth&) {
    return;
  } catch (const Error& error) {
    fail("{}; its weights were not downloaded", error.what());
  }
}

}  // namespace

void preview_gguf(const HubRevision& revision, const std::string& first_part, const DownloadProgress& progress) {
  std::deque<SparseCopy> copies;
  preview([&] {
    return open_gguf(first_part, [&](const Path& part) {
      SparseCopy& copy = copies.emplace_back(revision, part, progress);
      return parse_gguf(copy.bytes(), printable(part.string()), [&](size_t end) { copy.fetch_start(end); });
    });
  });
}

void preview_folder(const HubRevision& revision, const Path& snapshot, const DownloadProgress& progress) {
  std::deque<SparseCopy> copies;
  preview([&] {
    return open_safetensors_folder(snapshot, [&](const std::string& name) {
      SparseCopy& copy = copies.emplace_back(revision, name, progress);
      const auto parse = [&] {
        return parse_safetensors(copy.bytes(), printable(name), [&](size_t end) { copy.fetch_start(end); });
      };
      const Safetensors header = parse();
      bool has_settings = false;  // an n-gram table's, which lie among the weights
      for (const auto& [tensor, integers] : header.integers) {
        if (tensor.find(".ple_embedding.") == std::string::npos) continue;
        const auto bytes = header.unreadable.at(tensor).stored.bytes;
        copy.fetch(bytes.data() - copy.bytes().data(), bytes.size());
        has_settings = true;
      }
      return has_settings ? parse() : header;
    });
  });
}

}  // namespace silt
