#include "models/loadable.h"

#include "models/embedding_config.h"
#include "models/encoder.h"
#include "models/model.h"

namespace silt {

void check_loadable(const ModelFile& file) {
  if (is_embedding_model(file)) {
    load_encoder(file, nullptr);
    read_embedding_config(file);
  } else {
    const Model outline(file, nullptr);
  }
}

}  // namespace silt
