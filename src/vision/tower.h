// A vision transformer (ViT) and its projector: pre-norm blocks over the patches of a tile, after which each square of
// patches is merged into one token of the language model's width.
#pragma once

#include "backend/backend.h"
#include "image/image.h"
#include "vision/tower_files.h"

namespace silt {

class VisionTower {
 public:
  // Without a backend it is an outline, which checks the shapes. With `packs`, matrices of floats become Q8_0. The
  // files and the backend must outlive it.
  VisionTower(const TowerFiles& files, Backend* backend, bool packs);

  int token_width() const { return projector_.back().weight->rows; }

  // What a backend takes for the weights, and while it encodes a tile of this size.
  size_t weight_bytes(const Backend& backend) const;
  size_t program_bytes(Backend& backend, ImageSize tile) const;

  // A row for each token.
  std::vector<float> encode(const Image& tile, int threads);

 private:
  struct BiasedNorm {
    Norm norm;
    const Weight* bias = nullptr;
  };

  struct Block {
    BiasedNorm attention_norm;
    std::vector<Linear::Segment> qkv;
    Linear::Segment out;
    BiasedNorm mlp_norm;
    Linear::Segment up;
    Linear::Segment down;
  };

  struct Forward {
    Graph graph;
    Value pixels;
    Value positions;
    Value rotations;  // or none
    Value out;
  };

  // Some rows of a projection, padded with zeros to a size that a matmul takes.
  struct Part {
    int index = 0;
    int of = 1;
    bool pads_rows = false;  // for the next projection's padded columns
  };

  const LazyTensor& tensor(const std::string& name) const;
  const Weight* keep(const LazyTensor& tensor, Use use);
  BiasedNorm load_norm(const std::string& module);
  Linear::Segment load_projection(const std::string& module, Part part);
  Block load_block(const std::string& prefix);
  void load_embeddings();
  Forward build() const;
  Capacity capacity(ImageSize tile) const;

  const TowerFiles& files_;
  Backend* backend_;
  bool packs_;
  std::vector<std::unique_ptr<Weight>> matrices_;
  std::vector<std::unique_ptr<Weight>> parameters_;
  Linear::Segment patch_embedding_;
  std::vector<float> position_table_;  // stays on the host
  std::vector<float> pixels_;          // kept, as paging it in takes longer than filling it
  ImageSize last_size_{};
  std::vector<float> positions_;  // for that size, which the next tile or screenshot is likely to have
  std::vector<Block> blocks_;
  BiasedNorm final_norm_;
  std::vector<Linear::Segment> projector_;  // with a GELU between two
  Forward forward_;
};

}  // namespace silt
