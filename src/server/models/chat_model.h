// A loaded model that generates text, with its pockets.
#pragma once

#include "hub/installed.h"
#include "server/models/loaded_model.h"
#include "server/models/settings.h"
#include "server/worker/worker.h"

namespace silt {

// What an Ollama Modelfile sets for the requests that do not.
struct Preset {
  std::string system;
  JsonValue parameters;
};

// The engine is for the worker's thread. All else is safe to use from several.
class ChatModel final : public LoadedModel {
 public:
  ChatModel(ModelFile file, const InstalledModel& installed, const ModelSettings& settings, Metrics& metrics,
            const Note& note);

  void run() override { worker_.run(); }
  void close(std::chrono::seconds patience) override { worker_.close(patience); }

  Assistant& assistant() { return assistant_; }
  Worker& worker() { return worker_; }
  PocketShelf& pockets() { return pockets_; }
  const Prompter& prompter() const { return prompter_; }
  const Preset& preset() const { return preset_; }

  // These are made on first use.
  const TokenTree& token_tree();
  const CallBan& call_ban();

 private:
  Assistant assistant_;
  Preset preset_;
  Prompter prompter_;
  std::once_flag tree_made_;
  std::optional<TokenTree> tree_;
  std::once_flag ban_made_;
  std::optional<CallBan> ban_;
  PocketShelf pockets_;
  Worker worker_;
};

}  // namespace silt
