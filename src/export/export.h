// Writes a model with its taught neurons as an ordinary model, in the container that it came in.
#pragma once

#include "export/widen.h"
#include "formats/appendix.h"

namespace silt {

class Export {
 public:
  // Without its appendix an export holds no text of the facts, and silt runs it as other engines do. The file must
  // outlive this. There is an appendix if there is a `salt` for it.
  Export(const ModelFile& file, const PocketContents& pocket, std::optional<uint64_t> salt);

  int64_t old_width() const { return widened_.old_width; }
  int64_t new_width() const { return widened_.new_width; }

  // Of the tensors, which leaves out a few megabytes of settings and tokenizer.
  size_t old_bytes() const;
  size_t new_bytes() const;

  // `path` is a file that does not exist, or an empty folder. A shard is larger only if one tensor is.
  void write(const Path& path, size_t shard_bytes, const std::function<void(size_t)>& on_written) const;

 private:
  void write_file(const Path& path, const std::function<void(size_t)>& on_written) const;
  void write_shards(const Path& folder, size_t shard_bytes, const std::function<void(size_t)>& on_written) const;
  void write_side_files(const Path& folder) const;

  const ModelFile& file_;
  Widened widened_;
  std::optional<Appendix> appendix_;
};

// Each export gets its own, and so its own pocket file: what one of them forgets, no other may hide.
uint64_t new_salt();

// Fails unless every layer has an MLP that could take neurons.
void check_exportable(const Model& model);

// Every file and folder that the model is read from.
std::vector<Path> source_paths(const ModelFile& file);

}  // namespace silt
