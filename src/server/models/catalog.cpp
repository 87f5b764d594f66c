#include "server/models/catalog.h"

#include <algorithm>

#include "base/error.h"
#include "hub/companions.h"
#include "pocket/names.h"
#include "pocket/relatives.h"
#include "server/models/chat_model.h"
#include "server/models/embedding_model.h"

namespace silt {
namespace {

constexpr int enough_context = 32'768;  // for a model that shares its device
constexpr size_t encoder_working_bytes = 1'000'000'000;

// --context is one limit for all the models.
Placement placement_for(const ModelCard& card, Placement placement) {
  if (card.installed.store != InstalledModel::Store::given)
    placement.context = std::min(placement.context, card.context);
  return placement;
}

ModelFile open_to_run(const ModelCard& card, const ModelSettings& settings) {
  ModelFile file = open_with_companions(card.installed.path, card.installed.projector);
  file.quantize = settings.quantize;
  if (card.installed.draft && card.installed.store == InstalledModel::Store::given)
    file.draft = open_draft(*card.installed.draft, settings.quantize);
  return file;
}

void describe_weights(const WeightTotals& totals, ModelCard& card) {
  const auto commonest =
      std::ranges::max_element(totals.bytes_by_type, {}, [](const auto& entry) { return entry.second; });
  card.weight_type = info(commonest->first).name;
  card.parameters = totals.parameters;
  card.weight_bytes = totals.bytes;
}

ModelCard read_card(const InstalledModel& installed) {
  const ModelFile file = open_with_companions(installed.path, installed.projector);
  ModelCard card{.installed = installed,
                 .format = file.container == Container::gguf ? "gguf" : "safetensors",
                 .architecture = ModelConfig(file).architecture()};
  if (is_embedding_model(file)) {
    const auto encoder = load_encoder(file, nullptr);
    const EmbeddingConfig config = read_embedding_config(file);
    describe_weights(encoder->totals(), card);
    card.kind = config.reranks ? ModelCard::Kind::reranking : ModelCard::Kind::embedding;
    card.context = std::min(encoder->context(), config.max_tokens);
    card.width = encoder->width();
    return card;
  }
  const Model outline(file, nullptr);
  describe_weights(outline.totals(), card);
  card.context = outline.context();
  card.width = outline.width();
  card.chat_template = find_chat_template(file);
  card.sees_images = has_vision_tower(file);
  card.weights_mark = weights_mark(outline);
  return card;
}

}  // namespace

std::shared_ptr<const ModelCard> Catalog::card(const InstalledModel& installed) {
  const std::string version = text("{} {} {}", installed.path.string(), installed.bytes, installed.modified);
  std::unique_lock lock(mutex_);
  if (entries_[installed.name].version != version) {
    lock.unlock();
    Entry entry{version};
    try {
      entry.card = std::make_shared<ModelCard>(read_card(installed));
    } catch (const Error& error) {
      entry.fault = error.what();
    }
    lock.lock();
    if (entries_[installed.name].version != version) entries_[installed.name] = std::move(entry);
  }
  const Entry& entry = entries_[installed.name];
  if (!entry.card) throw Error(entry.fault);
  return entry.card;
}

// The first fingerprint of a model reads all of its file, so the pockets' labels rule out most models first.
std::vector<std::string> Catalog::pocket_names(const ModelCard& card, const ModelSettings& settings) {
  if (card.kind != ModelCard::Kind::chat) return {};
  std::unique_lock lock(mutex_);
  std::optional<uint64_t> fingerprint = entries_[card.installed.name].fingerprint;
  lock.unlock();
  if (!fingerprint) {
    const auto may_fit = [&](const Path& pocket) { return settings.quantize || may_be_for(pocket, card.weights_mark); };
    if (std::ranges::none_of(named_pocket_samples(), may_fit)) return {};
    const ModelFile file = open_to_run(card, settings);
    fingerprint = Model(file, nullptr).fingerprint();
    lock.lock();
    if (Entry& entry = entries_[card.installed.name]; entry.card.get() == &card) entry.fingerprint = fingerprint;
    lock.unlock();
  }
  return silt::pocket_names(*fingerprint);
}

bool fits_in_memory(const ModelCard& card, const ModelSettings& settings) {
  const Placement placement = placement_for(card, settings.placement);
  try {
    if (card.kind != ModelCard::Kind::chat) {
      return card.weight_bytes + encoder_working_bytes <= open_likely_backend(placement)->free_bytes();
    }
    const MemoryBudget plan = plan_placement(open_to_run(card, settings), placement);
    const bool is_slowed = plan.offloads_matmuls() || plan.expert_cache > 0;
    return plan.needed <= plan.total || (!is_slowed && plan.context >= std::min(card.context, enough_context));
  } catch (const std::exception&) {
    return false;
  }
}

std::unique_ptr<LoadedModel> load_model(const ModelCard& card, const ModelSettings& settings, Metrics& metrics,
                                        const Note& note) {
  if (card.installed.store != InstalledModel::Store::given) note(text("loading {}", card.installed.name));
  ModelSettings own = settings;
  own.placement = placement_for(card, settings.placement);
  if (card.kind != ModelCard::Kind::chat) {  // as stored: --quantize would move new vectors away from those in an index
    return std::make_unique<EmbeddingModel>(open_model_file(card.installed.path), own, metrics, note);
  }
  return std::make_unique<ChatModel>(open_to_run(card, settings), card.installed, own, metrics, note);
}

}  // namespace silt
