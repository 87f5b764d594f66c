// Loads a model's tensors onto a backend and owns them.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "backend/backend.h"
#include "backend/ngrams.h"
#include "formats/lazy_tensor.h"
#include "models/config.h"
#include "models/fingerprint.h"

namespace silt {

struct WeightTotals {
  int64_t parameters = 0;
  std::map<Type, size_t> bytes_by_type;
  std::map<Type, size_t> stored_bytes_by_type;  // the same, but without what --quantize packs to Q8_0
  size_t bytes = 0;
  size_t converted_bytes = 0;      // the part of `bytes` that no backend can use in place
  size_t bytes_per_token = 0;      // read by a decode step: excludes embedding tables and inactive experts
  std::vector<std::string> names;  // of the file's tensors that are run
  uint64_t hash_of_norms = 0;      // which quantisation leaves as they are
};

// A factor on the first elements of a vector.
struct Gain {
  float factor = 1;
  int elements = INT32_MAX;
};

class Weights {
 public:
  // Without a backend the weights have their shapes and nothing else: enough to check a file and to describe it.
  Weights(const ModelFile& file, Backend* backend);

  // Later names are relative to this layer; -1 is the model itself.
  void enter_layer(int layer);
  void enter_scope(Names prefix);                          // or relative to this prefix
  void enter_scope(std::string prefix, Container naming);  // and as that container has them, whichever the file is
  int layer() const { return layer_; }

  bool has(Names names) const;
  HostTensor tensor(Names names) const;

  // Whether a converter has added 1 to the scales of a hybrid's zero-centred norms.
  bool norms_include_one() const;
  void assume_norms_include_one(bool include) { norms_include_one_ = include; }
  bool is_from_mlx() const;

  const Weight* matrix(Names names, Use use = Use::matmul);

  // Some rows of a matrix, or a vector as one row.
  const Weight* rows(Names names, int first, int count);

  // One of equal groups of a matrix's columns. With several copies, it is repeated along the diagonal of a matrix of
  // zeros, which then maps each residual stream by itself.
  struct ColumnGroup {
    int index = 0;
    int of = 1;
    int copies = 1;
  };
  const Weight* columns(Names names, ColumnGroup group);

  // The experts' matrices, stacked; a token reads the fraction `used`. The file has either one tensor for all, or one
  // per expert, named `before` + index + `after`.
  const Weight* stack(Names names, double used);
  const Weight* stack(std::string_view before, int count, std::string_view after, double used);

  // Keeps a table, which stays in its file.
  HostTensor ngram_shard(Names names) const;
  const NgramTable* ngram_table(NgramTable table);

  // A projection's weight, and its bias if there is one. The names have no suffix.
  Linear::Segment projection(Names names, Gain on_bias = {});

  // A small tensor in F32, with `change` applied to each element, and then the gain.
  const Weight* parameters(Names names, const std::function<float(float)>& change = {}, Gain gain = {});
  const Weight* derived(std::string name, std::span<const float> values);

  const ModelFile& file() const { return file_; }
  const WeightTotals& totals() const { return totals_; }
  Fingerprint& fingerprint() const { return *fingerprint_; }  // of the tensors that were asked for
  std::string full_name(Names names) const;

 private:
  // Its outline has bytes if the tensor can be used as it is stored.
  LazyTensor source(Names names) const;

  void expect_matrix(const HostTensor& tensor, size_t dimensions) const;
  void count(const LazyTensor& found, double read_per_token = 1);
  const Weight* keep(const LazyTensor& tensor, Use use);
  const Weight* keep(const HostTensor& tensor, Use use);

  const ModelFile& file_;
  Backend* backend_;
  std::string head_root_;
  std::string root_;  // what a folder's names start with
  std::string scope_;
  Container naming_;
  std::optional<bool> norms_include_one_;
  int layer_ = -1;
  WeightTotals totals_;
  std::unique_ptr<Fingerprint> fingerprint_;
  std::vector<std::unique_ptr<Weight>> weights_;
  std::vector<std::unique_ptr<NgramTable>> tables_;
};

}  // namespace silt
