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
          .kv_type = placement.kv_type};
}

MemoryBudget plan_on(Backend& backend, const Model& outline, const Placement& placement, const Note& note) {
  if (placement.context > outline.context()) {
    fail("--context {} is more than the {} tokens that this model was made for", placement.context, outline.context());
  }
  for (const Layer& layer : outline.layers()) {
    const auto* block = std::get_if<AttentionBlock>(&layer.mixer);
    if (placement.kv_type != Type::f16 && block != nullptr && (block->indexer || block->op.head_size % 32 != 0)) {
      fail("an 8-bit KV cache needs dense attention, with heads that are a multiple of 32 wide; leave --kv-cache out");
    }
  }
  const bool drafts = placement.drafts > 0 && (outline.state().recurrent == 0 || backend.traits().supports_rollback);
  std::unique_ptr<DraftHead> head;
  try {
    if (drafts && DraftHead::is_in(outline.file(), outline)) {
      head = std::make_unique<DraftHead>(outline.file(), nullptr, outline);
    }
  } catch (const Error& error) {
    note(text("the model's draft head is left out: {}", error.what()));
  }
  MemoryBudget budget =
      plan_budget(backend, outline, head.get(), {placement.memory, placement.context, placement.teaches});
  if (head && !budget.has_draft_head) {
    note(text("the model's draft head is left out: its {} would leave too little memory", human_bytes(head->bytes())));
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
  engine->images().set_fallback(options.threads, note);
  engine->allow_drafts(placement.drafts);
  try {
    if (engine->budget().has_draft_head) engine->load_draft_head(file);
  } catch (const Error& error) {
    note(text("the model's draft head is left out: {}", error.what()));
  }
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
