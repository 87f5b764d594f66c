#include "server/models/chat_model.h"

#include <algorithm>

namespace silt {
namespace {

constexpr size_t largest_default_shelf = 4'000'000'000;

size_t cache_budget(Engine& engine, const ModelSettings& settings) {
  return settings.cache_bytes.value_or(engine.budget().prompt_cache);
}

size_t shelf_budget(Engine& engine, const ModelSettings& settings) {
  return settings.pocket_bytes.value_or(std::min(engine.backend().free_bytes() / 8, largest_default_shelf));
}

std::optional<Path> default_pocket(const Engine& engine, const ModelSettings& settings, const std::string& name) {
  return settings.default_pocket ? std::optional(settings.default_pocket(engine.model(), name)) : std::nullopt;
}

}  // namespace

ChatModel::ChatModel(ModelFile file, const InstalledModel& installed, const ModelSettings& settings, Metrics& metrics,
                     const Note& note)
    : assistant_(std::move(file), settings.placement, settings.chat_template, note),
      preset_{installed.system, JsonValue::try_parse(installed.parameters).value_or(JsonValue())},
      prompter_(assistant_),
      pockets_(assistant_.engine(), default_pocket(assistant_.engine(), settings, installed.name),
               shelf_budget(assistant_.engine(), settings), note),
      worker_(assistant_.engine(),
              {settings.slots.value_or(assistant_.engine().capacity().outputs), settings.queue,
               cache_budget(assistant_.engine(), settings)},
              pockets_, metrics, note) {
  choose_sampling({}, assistant_.file(), {.thinking = true});  // bad values in the model's files fail here, once
  Engine& engine = assistant_.engine();
  footprint_ = {engine.backend().name(), engine.context(), engine.model().totals().bytes};
}

const TokenTree& ChatModel::token_tree() {
  std::call_once(tree_made_, [&] { tree_.emplace(assistant_.tokenizer()); });
  return *tree_;
}

const CallBan& ChatModel::call_ban() {
  std::call_once(ban_made_, [&] { ban_.emplace(assistant_.tokenizer(), prompter_.call_format()); });
  return *ban_;
}

}  // namespace silt
