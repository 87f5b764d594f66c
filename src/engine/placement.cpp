#include "engine/placement.h"

#include "backend/devices.h"
#include "base/error.h"
#include "base/system.h"
#include "engine/probe.h"

namespace silt {
namespace {

BackendOptions options_for(const Placement& placement) {
  return {.threads = placement.threads > 0 ? placement.threads : usable_cores(),
          .weights_in_file = placement.low_memory,
          .memory = placement.memory,
          .kv_type = placement.kv_type,
          .fp8_prefill = placement.fp8_prefill};
}

std::string left_out(const ModelFile& file, std::string_view cause) {
  return text("{} is left out: {}", file.draft ? "the draft model" : "the model's draft head", cause);
}

void check_kv_type(std::span<const Layer> layers, Type kv_type) {
  for (const Layer& layer : layers) {
    const auto* block = std::get_if<AttentionBlock>(&layer.mixer);
    if (kv_type != Type::f16 && block != nullptr && (block->indexer || block->op.head_size % 32 != 0)) {
      fail("an 8-bit KV cache needs dense attention, with heads that are a multiple of 32 wide; leave --kv-cache out");
    }
  }
}

std::unique_ptr<DraftNetwork> outline_draft_network(Backend& backend, const Model& outline, const Placement& placement,
                                                    const Note& note) {
  try {
    std::unique_ptr<DraftNetwork> network = placement.drafts > 0 ? load_draft_network(outline, nullptr) : nullptr;
    if (!network || (network->state().recurrent > 0 && !backend.traits().supports_rollback)) return nullptr;
    check_kv_type(network->layers(), placement.kv_type);
    return network;
  } catch (const Error& error) {
    note(left_out(outline.file(), error.what()));
    return nullptr;
  }
}

MemoryBudget plan_on(Backend& backend, const Model& outline, const Placement& placement, const Note& note) {
  if (placement.context > outline.context()) {
    fail("--context {} is more than the {} tokens that this model was made for", placement.context, outline.context());
  }
  check_kv_type(outline.layers(), placement.kv_type);
  const std::unique_ptr<DraftNetwork> network = outline_draft_network(backend, outline, placement, note);
  MemoryBudget budget =
      plan_budget(backend, outline, network.get(), {placement.memory, placement.context, placement.teaches});
  if (network && !budget.has_draft_network) {
    note(left_out(outline.file(), text("its {} would leave too little memory", human_bytes(network->bytes()))));
  }
  return budget;
}

std::unique_ptr<Engine> load_on(std::string_view device, const Model& outline, const Placement& placement,
                                const Note& note) {
  const ModelFile& file = outline.file();
  const BackendOptions options = options_for(placement);
  std::unique_ptr<Backend> backend = open_backend(device, options);
  MemoryBudget budget = plan_on(*backend, outline, placement, note);
  auto engine = std::make_unique<Engine>(file, std::move(backend), std::move(budget));
  if (engine->backend().traits().needs_probe) {
    if (const auto fault = probe_once(*engine, file, options.threads)) {
      fail("{} failed the probe: {}; use --device cpu", engine->backend().description(), *fault);
    }
  }
  engine->images().configure(options.threads, note);
  try {
    if (engine->budget().has_draft_network) engine->add_draft_network();
  } catch (const Error& error) {
    note(left_out(file, error.what()));
  }
  engine->allow_drafts(placement.drafts);
  return engine;
}

}  // namespace

std::unique_ptr<Backend> open_likely_backend(const Placement& placement) {
  const BackendOptions options = options_for(placement);
  if (placement.device != "auto") return open_backend(placement.device, options);
  try {
    return open_backend(gpu_device().value_or("cpu"), options);
  } catch (const Error&) {
    return open_backend("cpu", options);
  }
}

MemoryBudget plan_placement(const ModelFile& file, const Placement& placement) {
  return plan_on(*open_likely_backend(placement), Model(file, nullptr), placement, [](const std::string&) {});
}

std::unique_ptr<Engine> load_engine(const ModelFile& file, const Placement& placement, const Note& note) {
  const Model outline(file, nullptr);
  std::unique_ptr<Engine> engine;
  std::string fallback_reason;
  try {
    engine = load_on(placement.device == "auto" ? gpu_device().value_or("cuda") : placement.device, outline, placement,
                     note);
  } catch (const Error& error) {
    if (placement.device != "auto") throw;
    Placement on_cpu = placement;
    if (gpu_device()) {
      fallback_reason = text("; not the GPU, because {}", error.what());
      on_cpu.memory = 0;  // the cap was the GPU's
    }
    engine = load_on("cpu", outline, on_cpu, note);
  }
  const MemoryBudget& budget = engine->budget();
  if (placement.device == "auto" || placement.memory > 0 || budget.needed > budget.total) {
    note(text("device {}: {}{}; memory {}", engine->backend().name(), engine->backend().description(), fallback_reason,
              describe(budget)));
  }
  return engine;
}

}  // namespace silt
