#include "engine/placement.h"

#include "backend/devices.h"
#include "base/error.h"
#include "base/system.h"
#include "engine/probe.h"

namespace silt {
namespace {

constexpr size_t low_memory_state_bytes = size_t{512} << 20;

std::unique_ptr<Engine> load_on(std::string_view device, const ModelFile& file, const Model& outline,
                                const Placement& placement, const Note& note) {
  const int threads = placement.threads > 0 ? placement.threads : usable_cores();
  std::unique_ptr<Backend> backend =
      open_backend(device, {.threads = threads, .weights_in_file = placement.low_memory});
  const BackendTraits traits = backend->traits();
  const size_t sequence_bytes = backend->state_bytes(StateKind::page, outline.state()) +
                                backend->state_bytes(StateKind::recurrent, outline.state());
  const size_t needed =
      (traits.weights_in_file ? outline.totals().converted_bytes : outline.totals().bytes) + sequence_bytes;
  if (const size_t free = backend->free_bytes(); needed > free) {
    fail("not enough memory: the model needs {} on the {} device, and {} is free; use a smaller or quantised file",
         human_bytes(static_cast<double>(needed)), device, human_bytes(static_cast<double>(free)));
  }
  auto engine = std::make_unique<Engine>(file, std::move(backend), placement.context);
  if (traits.weights_in_file) engine->limit_outputs(static_cast<int>(low_memory_state_bytes / sequence_bytes));
  if (traits.needs_probe) {
    if (const auto fault = probe_once(*engine, file, threads)) {
      fail("{} failed the probe: {}; use --device cpu", engine->backend().description(), *fault);
    }
  }
  engine->allow_drafts(placement.drafts);
  try {
    if (engine->max_drafts() > 0 && DraftHead::is_in(file, outline)) engine->load_draft_head(file);
  } catch (const Error& error) {
    note(text("the model's draft head is left out: {}", error.what()));
  }
  return engine;
}

}  // namespace

std::unique_ptr<Backend> open_likely_backend(const Placement& placement) {
  const BackendOptions options{.threads = placement.threads > 0 ? placement.threads : usable_cores()};
  if (placement.device != "auto") return open_backend(placement.device, options);
  try {
    return open_backend(gpu_device().value_or("cpu"), options);
  } catch (const Error&) {
    return open_backend("cpu", options);
  }
}

std::unique_ptr<Engine> load_engine(const ModelFile& file, const Placement& placement, const Note& note) {
  const Model outline(file, nullptr);
  if (placement.context > outline.context()) {
    fail("--context {} is more than the {} tokens that this model was made for", placement.context, outline.context());
  }
  if (placement.device != "auto") return load_on(placement.device, file, outline, placement, note);

  std::unique_ptr<Engine> engine;
  std::string fallback_reason;
  try {
    engine = load_on(gpu_device().value_or("cuda"), file, outline, placement, note);
  } catch (const Error& error) {
    if (gpu_device()) fallback_reason = text("; not the GPU, because {}", error.what());
    engine = load_on("cpu", file, outline, placement, note);
  }
  note(text("device {}: {}{}", engine->backend().name(), engine->backend().description(), fallback_reason));
  return engine;
}

}  // namespace silt
