// What the server knows of models without loading them, and which kind of LoadedModel each becomes.
#pragma once

#include <map>
#include <mutex>

#include "hub/installed.h"
#include "server/models/loaded_model.h"
#include "server/models/settings.h"
#include "server/worker/metrics.h"

namespace silt {

struct ModelCard {
  enum class Kind : uint8_t { chat, embedding, reranking };

  InstalledModel installed;
  Kind kind = Kind::chat;
  std::string format;  // "gguf" or "safetensors"
  std::string architecture;
  std::string weight_type;  // the one with the most bytes
  int64_t parameters = 0;
  size_t weight_bytes = 0;
  int context = 0;
  int width = 0;
  std::optional<std::string> chat_template;
  bool sees_images = false;
  std::string weights_mark;  // see pocket/relatives.h
};

// Safe to use from several threads.
class Catalog {
 public:
  // Reads the headers, once for each version of the files. Fails if silt cannot run the model.
  std::shared_ptr<const ModelCard> card(const InstalledModel& installed);

  // The named pockets that have a file for this model.
  std::vector<std::string> pocket_names(const ModelCard& card, const ModelSettings& settings);

 private:
  struct Entry {
    std::string version;
    std::shared_ptr<const ModelCard> card;
    std::string fault;  // if there is no card
    std::optional<uint64_t> fingerprint;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;  // by name
};

// Whether it could be loaded now beside the others, without offloading and with a useful context.
bool fits_in_memory(const ModelCard& card, const ModelSettings& settings);

std::unique_ptr<LoadedModel> load_model(const ModelCard& card, const ModelSettings& settings, Metrics& metrics,
                                        const Note& note);

}  // namespace silt
