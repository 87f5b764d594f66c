// Runs every check on each model and device, and goes on after a failure.

#include "base/error.h"
#include "base/system.h"
#include "cli/bench.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "hub/remote.h"
#include "qa/agreement.h"
#include "qa/receipt.h"
#include "qa/soundness.h"

namespace silt {
namespace {

using enum Check::Status;

constexpr std::string_view passage =
    "The river rises in the hills above the town, and by 1850 it turned 14 mills. Today most of them are homes, but "
    "one still grinds wheat on Saturdays, when visitors may watch.";

std::vector<Path> weight_files(const ModelFile& file) {
  const bool is_gguf = file.container == Container::gguf;
  std::vector<Path> paths;
  for (const std::string& name : is_gguf ? gguf_part_names(file.path) : safetensors_shard_names(file.path)) {
    paths.push_back(is_gguf ? Path(name) : file.path / name);
  }
  return paths;
}

class Examination {
 public:
  Examination(ModelOptions options, ModelReceipt& receipt)
      : options_(std::move(options)),
        receipt_(receipt),
        threads_(options_.placement.threads > 0 ? options_.placement.threads : usable_cores()) {}

  void run(std::span<const std::string> devices) {
    show(options_.name + "\n");
    Checks& checks = receipt_.checks;
    supported_ = record(checks, "", "supported", true, [&] { return open(); });
    record(checks, "", "checksum", supported_, [&] { return compare_checksums(); });
    record(checks, "", "weights", supported_, [&] { return check_weights(*file_, threads_); });
    for (const std::string& device : devices) run_on(receipt_.devices.emplace_back(device));
  }

 private:
  void show(const std::string& line) const { options_.json ? print_aside(line) : print(line); }

  // An error fails the check. Returns whether it passed.
  bool record(Checks& checks, std::string_view device, const char* name, bool can_run,
              const std::function<Check()>& run) {
    Check check{not_run, "the model did not load"};
    try {
      if (can_run) check = run();
    } catch (const Error& error) {
      check = {failed, error.what()};
    }
    show(text("  {:<10}{:<11}{:<9}{}\n", device, name, check.status_name(), check.detail));
    return checks.emplace_back(name, check).second.status == passed;
  }

  Check open() {
    const Model outline(file_.emplace(open_model(options_)), nullptr);
    receipt_.fingerprint = text("{:016x}", outline.fingerprint());
    tokens_ = Tokenizer(*file_).encode(passage);
    return {passed, text("{}, {}", outline.architecture(), human_bytes(static_cast<double>(outline.totals().bytes)))};
  }

  // In the Hugging Face cache a file is a link to a blob that is named by its checksum.
  Check compare_checksums() {
    Check check{passed, "the files are as they were downloaded"};
    for (const Path& path : weight_files(*file_)) {
      const std::optional<std::string> found = receipt_.checksums[path.filename()] = sha256_of(path);
      const Path blob = std::filesystem::canonical(path);
      if (check.status == failed) continue;
      if (!found) {
        check = {not_run, "this build has no OpenSSL"};
      } else if (blob.parent_path().filename() != "blobs" || blob.filename().string().size() != found->size()) {
        check = {not_run, "it is in the receipt, but only a downloaded model has one to compare it with"};
      } else if (blob.filename() != *found) {
        check = {failed, text("{} has changed since it was downloaded", path.string())};
      }
    }
    return check;
  }

  void run_on(DeviceReceipt& run) {
    options_.placement.device = run.requested;
    std::unique_ptr<Assistant> assistant;
    const bool loads = record(run.checks, run.requested, "loads", supported_, [&] {
      assistant = load_untaught_assistant(options_);
      run.device = assistant->engine().backend().name();
      run.description = assistant->engine().backend().description();
      return Check{passed, *run.description};
    });
    const auto check = [&](const char* name, const std::function<Check()>& body) {
      record(run.checks, run.device.value_or(run.requested), name, loads, body);
    };
    const auto fast_check = [&](const char* name, const std::function<Check()>& body) {
      check(name, [&] { return run.device == "reference" ? Check{not_run, "this is the reference"} : body(); });
    };
    check("answers", [&] { return check_known_answers(*assistant); });
    fast_check("layers", [&] { return compare_layers(assistant->engine(), trace()); });
    fast_check("logits", [&] { return compare_logits(assistant->engine(), trace()); });
    check("facts", [&] {
      const PocketContents pocket = load_pocket(assistant->engine().model(), options_);
      publish_pocket(assistant->engine(), pocket);
      return check_facts(*assistant, pocket.facts());
    });
    fast_check("speed", [&] { return measure(assistant->engine()); });
  }

  const Trace& trace() { return trace_ ? *trace_ : trace_.emplace(trace_reference(*file_, tokens_, threads_)); }

  static Check measure(Engine& engine) {
    const BenchOptions options{.prompt = 128, .generate = 32, .repeats = 1};
    const BenchResult result = run_bench(engine, options);
    return {passed,
            text("prefill {:.1f} tokens/s over {}, decode {:.1f} tokens/s over {}", result.prefill_tokens_per_second,
                 options.prompt, result.decode_tokens_per_second, options.generate),
            {{"prefill_tok_s", result.prefill_tokens_per_second}, {"decode_tok_s", result.decode_tokens_per_second}}};
  }

  ModelOptions options_;
  ModelReceipt& receipt_;
  int threads_;
  bool supported_ = false;
  std::optional<ModelFile> file_;
  std::vector<int32_t> tokens_;
  std::optional<Trace> trace_;
};

}  // namespace

void qa_command(ModelOptions model, const QaOptions& options) {
  Receipt receipt;
  std::string written;
  for (const std::string& name : options.models) {
    model.name = name;
    Examination(model, receipt.models.emplace_back(name)).run(options.devices);
    written = receipt.json();
    replace_file(options.receipt, written);  // after each, as a ladder can take hours
  }
  const std::string summary =
      text("{} checks passed, {} failed and {} did not run; the receipt is {}", receipt.count(passed),
           receipt.count(failed), receipt.count(not_run), options.receipt);
  if (model.json) print(written);
  if (receipt.count(failed) > 0) fail("{}", summary);
  note(summary);
}

}  // namespace silt
