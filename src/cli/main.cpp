// The command line's grammar, and the one place where errors become messages and exit statuses.
#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <map>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/console.h"
#include "cli/settings.h"
#include "cli/usage.h"
#include "formats/conversion.h"
#include "generate/image_processor.h"

namespace silt {
namespace {

constexpr int max_tokens = max_token_count;
constexpr const char* model_group = "MODEL OPTIONS";
constexpr int max_drafts = 15;

struct Arguments {
  ModelOptions model;
  ReplyOptions reply;
  RunOptions run;
  TeachOptions teach;
  FactsOptions facts;
  ForgetOptions forget;
  ServeOptions serve;
  ExportOptions exporting;
  QaOptions qa;
  BenchOptions bench;
  LogitsOptions logits;
  std::optional<std::string> text;
  PsOptions ps;
  std::vector<std::string> removed;
  bool clears_default = false;
};

// CLI::Range lets "nan" through.
CLI::Validator between(double low, double high) {
  return {[=](const std::string& word) {
            const double value = std::strtod(word.c_str(), nullptr);
            return value >= low && value <= high ? "" : text("{} is not from {:.10g} to {:.10g}", word, low, high);
          },
          ""};
}

// A bare number is refused, since people mean gigabytes, megabytes or bytes by it.
CLI::Validator size_in_bytes() {
  const auto convert = [](std::string& word) -> std::string {
    const std::map<std::string, double> units{{"m", 1e6},  {"mb", 1e6},  {"mib", 0x1p20},
                                              {"g", 1e9},  {"gb", 1e9},  {"gib", 0x1p30},
                                              {"t", 1e12}, {"tb", 1e12}, {"tib", 0x1p40}};
    char* end = nullptr;
    const double number = std::strtod(word.c_str(), &end);
    const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(end)));
    const double bytes = unit == units.end() ? 0 : number * unit->second;
    if (std::isnan(bytes) || bytes < 1 || bytes > 1e15)
      return text("{} is not a size such as 11GB, 7.5GiB or 900MB", word);
    word = std::to_string(static_cast<size_t>(bytes));
    return "";
  };
  return {convert, ""};
}

CLI::Validator is_device() { return CLI::IsMember(device_names); }

void add_json(CLI::App& command, ModelOptions& model) {
  command.add_flag("--json", model.json, "Print one JSON value and nothing else");
}

void add_quantize(CLI::App& command, ModelOptions& model) {
  std::map<std::string, Type> types;
  for (const Type type : quantize_types) types.emplace(info(type).name, type);
  std::vector<std::string> names;
  names.reserve(quantize_types.size());
  for (const Type type : quantize_types) names.emplace_back(info(type).name);
  command
      .add_option_function<std::string>(
          "--quantize", [&model, types](const std::string& name) { model.quantize = types.at(name); },
          "Pack 16-bit and 32-bit matrices as they load")
      ->transform(CLI::IsMember(names, CLI::ignore_case))
      ->group(model_group);
}

// All but --device.
void add_model_options(CLI::App& command, ModelOptions& model) {
  command.add_option("--threads", model.placement.threads, "CPU threads (one for each core)")
      ->check(between(1, 1024))
      ->group(model_group);
  command.add_option("--context", model.placement.context, "The most tokens in a conversation (the model's limit)")
      ->check(between(1, max_tokens))
      ->group(model_group);
  command.add_option("--gpu-memory", model.placement.memory, "The most memory to take, as in 11GB (all that is free)")
      ->transform(size_in_bytes())
      ->type_name("SIZE")
      ->group(model_group);
  const auto set_kv_type = [&](const std::string& name) {
    model.placement.kv_type = name == "f16" ? Type::f16 : Type::q8_0;
  };
  command
      .add_option_function<std::string>("--kv-cache", set_kv_type,
                                        "q8_0 holds 1.9 times the tokens, a little less exactly")
      ->transform(CLI::IsMember({"f16", "q8_0"}, CLI::ignore_case))
      ->group(model_group);
  command.add_flag("--fp8-prefill", model.placement.fp8_prefill, "Read long prompts faster and less exactly, on CUDA")
      ->group(model_group);
  command.add_option("--chat-template", model.chat_template, "A Jinja template to use in place of the model's")
      ->type_name("FILE")
      ->group(model_group);
  add_quantize(command, model);
  command.add_option("--mmproj", model.projector, "A GGUF's vision tower (the one beside it)")
      ->type_name("FILE")
      ->group(model_group);
  command.add_option("--image-tokens", model.placement.image_tokens, "The most tokens for one image (4096)")
      ->check(between(1, ImageProcessor::max_image_tokens))
      ->group(model_group);
  auto* pocket = command.add_option("--pocket", model.pocket, "A pocket's name or file, in place of the model's own");
  pocket->type_name("NAME|FILE")->group(model_group);
  command.add_flag("--no-pocket", model.no_pocket, "Leave the taught facts out")->excludes(pocket)->group(model_group);
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary, ModelOptions& model) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.add_option("MODEL", model.name, "A name such as smollm2 or org/name[:Q4_K_M], a GGUF file, or a folder")
      ->required();
  command.add_option("--device", model.placement.device, "auto takes the GPU if it works, else the CPU")
      ->check(is_device())
      ->group(model_group);
  add_model_options(command, model);
  return command;
}

void add_draft_model(CLI::App& command, ModelOptions& model) {
  command
      .add_option("--draft-model", model.draft_model, "A small model of the same family, or an MTP head, that guesses")
      ->type_name("MODEL");
}

void add_drafting(CLI::App& command, ModelOptions& model) {
  command.preparse_callback([&](size_t) { model.placement.drafts = max_drafts; });
  command.add_option("--draft", model.placement.drafts, "The most tokens to guess ahead (15); changes only the speed")
      ->check(between(0, max_drafts));
  add_draft_model(command, model);
}

void add_images(CLI::App& command, std::vector<std::string>& files, const std::string& help) {
  command.add_option("--image", files, help)->type_name("FILE")->allow_extra_args(false);
}

void add_reply_options(CLI::App& command, ReplyOptions& reply) {
  add_images(command, reply.images, "A JPEG, PNG, WebP or GIF for the model to see; may be repeated");
  command.add_option("--system", reply.system, "The system prompt");
  const auto add = [&](const std::string& dashes, const ReplySetting& setting) {
    const auto bind = [&](auto* value) { return command.add_option(dashes + setting.name, *value, setting.help); };
    return std::visit(bind, setting.value)->check(between(setting.low, setting.high));
  };
  add("-n,--", length_setting(reply));
  command.add_flag_callback("--think", [&] { reply.thinking = true; }, "Reason first, if the model can");
  command.add_flag_callback("--no-think", [&] { reply.thinking = false; }, "Answer at once")->excludes("--think");

  const std::string group = "SAMPLING (the model's recommended values unless given)";
  for (const ReplySetting& setting : sampling_settings(reply.sampling)) add("--", setting)->group(group);
}

void define_talking(CLI::App& app, Arguments& given) {
  CLI::App& run = add_command(app, "run", "Stream one reply; without a prompt on a terminal, chat", given.model);
  run.add_option("PROMPT", given.run.prompt, "What is piped in comes before it");
  add_reply_options(run, given.reply);
  add_drafting(run, given.model);
  run.add_flag("--raw", given.run.raw, "Continue the prompt as it is, with no chat template")
      ->excludes("--image", "--system", "--think", "--no-think");
  add_json(run, given.model);
  run.callback([&] { run_command(given.model, given.reply, given.run); });

  CLI::App& chat = add_command(app, "chat", "Hold a conversation", given.model);
  add_reply_options(chat, given.reply);
  add_drafting(chat, given.model);
  chat.callback([&] { chat_command(given.model, given.reply); });
}

void define_teaching(CLI::App& app, Arguments& given) {
  CLI::App& teach = add_command(app, "teach", "Learn facts into the model's neurons", given.model);
  auto* typed =
      teach.add_option("TEXT", given.teach.text, "Any text, or a file's name; standard input is read without it");
  teach
      .add_option("--file", given.teach.files,
                  "Documents (.txt, .md, .html, .docx, .pdf), rows (.jsonl, .csv, .tsv) or folders; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->excludes(typed);
  teach.add_flag("--replace", given.teach.replace,
                 "Forget, without asking, the facts that these outdate and those that left their file");
  teach.add_flag("--dry-run", given.teach.dry_run, "Show the passages and an estimate of the time, and learn nothing");
  teach.add_option("--from", given.teach.from, "Carry over the facts of another model, or of a pocket file")
      ->type_name("MODEL")
      ->excludes(typed, "--file", "--replace", "--dry-run");
  add_json(teach, given.model);
  teach.preparse_callback([&](size_t) { given.model.placement.teaches = true; });
  teach.callback([&] { teach_command(given.model, given.teach); });

  CLI::App& facts = add_command(app, "facts", "List what the model was taught", given.model);
  facts.add_option("SEARCH", given.facts.query,
                   "Only those with these words, from this file or folder, or with this id");
  facts.add_option("--pin", given.facts.pin, "Keep this fact from being forgotten or replaced")->type_name("ID");
  facts.add_option("--unpin", given.facts.unpin, "Undo that")->type_name("ID");
  add_json(facts, given.model);
  facts.callback([&] { facts_command(given.model, given.facts); });

  CLI::App& forget = add_command(app, "forget", "Remove facts, as if they had never been taught", given.model);
  auto* ids = forget.add_option("ID", given.forget.queries,
                                "An id or its start, a file or folder that was taught, or words to search for");
  forget.add_flag("-y,--yes", given.forget.yes, "Do not ask before removing what a source or a search finds");
  forget.add_flag("--all", given.forget.all, "Remove every fact")->excludes(ids);
  add_json(forget, given.model);
  forget.callback([&] {
    if (!given.forget.all && given.forget.queries.empty()) throw CLI::RequiredError("ID or --all");
    given.model.placement.teaches = true;
    forget_command(given.model, given.forget);
  });
}

void define_serving(CLI::App& app, Arguments& given) {
  CLI::App& serve =
      add_command(app, "serve", "Serve OpenAI's, Anthropic's and Ollama's APIs, and a web page", given.model);
  ServeOptions& options = given.serve;
  const auto count = [&](const char* flag, int& value, const char* help, int low, int high) {
    serve.add_option(flag, value, help)->check(between(low, high))->capture_default_str();
  };
  const auto list = [&](const char* flag, std::vector<std::string>& values, const char* help) {
    serve.add_option(flag, values, help)->allow_extra_args(false);
  };
  serve.add_option("--host", options.host, "The address to listen on")->capture_default_str();
  count("--port", options.port, "0 takes any free one", 0, 65535);
  CLI::Option* model = serve.get_option("MODEL")->required(false);
  model->description("The one model to serve; without it, requests choose among those that are installed");
  serve.add_option("--alias", options.alias, "The model's name for clients")->needs(model);
  serve.get_option("--mmproj")->needs(model);
  count("--max-models", options.max_models, "Models that may be in memory together", 1, 64);
  serve.add_option("--keep-alive", options.keep_alive, "How long an idle model stays in memory; -1 is for ever")
      ->capture_default_str();
  serve.add_option("--pocket-mb", options.pocket_megabytes, "Memory for named pockets (an eighth of what is free)")
      ->check(between(0, 1e9));
  list("--api-key", options.keys, "A key that clients must send; may be repeated, and the first is the owner's");
  serve.add_option("--api-key-file", options.key_file, "Keys, one on each line; KEY @NAME binds one")
      ->type_name("FILE");
  list("--allow-host", options.allowed_hosts, "A further name by which a server without keys may be addressed");
  list("--allow-origin", options.allowed_origins, "Another site whose pages may call the server");
  serve
      .add_option("--parallel", options.parallel, "Replies that are generated side by side (as the memory plan allows)")
      ->check(between(1, 512));
  count("--queue", options.queue, "Replies that may wait for their turn", 0, 1000);
  serve.add_option("--cache-mb", options.cache_megabytes, "Memory for reusing prompts (see `silt info`)")
      ->check(between(0, 1e9));
  serve.add_option("--thinking-budget", options.thinking_budget, "The most tokens of reasoning, unless a request says")
      ->check(between(0, max_tokens));
  serve.add_flag("--break-loops", options.break_loops, "End reasoning that repeats itself, and go on to the answer");
  serve.add_flag("--slide", options.slide, "Let clients teach and forget facts; needs a key")->excludes("--no-pocket");
  add_drafting(serve, given.model);
  serve.get_option("--draft-model")->needs(model);
  serve.callback([&] {
    if (options.slide && options.keys.empty() && !options.key_file) {
      throw CLI::RequiresError("--slide", "--api-key or --api-key-file");
    }
    given.model.placement.teaches = options.slide;
    serve_command(given.model, options);
  });
}

void define_export(CLI::App& app, Arguments& given) {
  ExportOptions& options = given.exporting;
  CLI::App& command = add_command(app, "export", "Write a model with its facts in it, for any engine", given.model);
  command.add_option("OUT", options.out, "A GGUF if it ends in .gguf; otherwise a file or a folder, as MODEL is")
      ->required();
  command.add_flag("--force", options.force, "Replace OUT if it exists");
  command.add_flag("--no-text", options.no_text, "Leave the facts' text out; silt can then not list or forget them");
  command.add_flag("--no-check", options.no_check, "Do not load the result to ask it the facts");
  command.add_option("--shard-size", options.shard_megabytes, "The size of a folder's files of weights")
      ->type_name("MB")
      ->check(between(1, 1e6))
      ->capture_default_str();
  add_json(command, given.model);
  command.callback([&] { export_command(given.model, options); });
}

void define_qa(CLI::App& app, Arguments& given) {
  CLI::App& qa = *app.add_subcommand("qa", "Check models on this machine, and write a receipt");
  qa.add_option("MODEL", given.qa.models, "GGUF files, Hugging Face folders or hub names")->required();
  qa.add_option("--receipt", given.qa.receipt, "The JSON file to write")->type_name("FILE")->capture_default_str();
  qa.add_option("--device", given.qa.devices, "The devices to check, as in cpu,cuda")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(is_device())
      ->group(model_group);
  add_model_options(qa, given.model);
  add_json(qa, given.model);
  qa.callback([&] { qa_command(given.model, given.qa); });
}

void define_measuring(CLI::App& app, Arguments& given) {
  CLI::App& bench = add_command(app, "bench", "Measure prefill and decode speed", given.model);
  const auto count = [&](const char* flag, int& value, const char* help, int low, int high) {
    bench.add_option(flag, value, help)->check(between(low, high))->capture_default_str();
  };
  count("-p,--prompt-tokens", given.bench.prompt, "Tokens to prefill; 0 skips it", 0, max_tokens);
  count("-n,--new-tokens", given.bench.generate, "Tokens to decode in each stream; 0 skips it", 0, max_tokens);
  count("--depth", given.bench.depth, "Tokens that are in the context beforehand", 0, max_tokens);
  count("--streams", given.bench.streams, "Replies to decode side by side", 1, 4096);
  count("-r,--repeats", given.bench.repeats, "Runs to take the median of", 1, 1000);
  count("--draft", given.model.placement.drafts, "Also time steps with this many drafts", 0, max_drafts);
  add_draft_model(bench, given.model);
  add_json(bench, given.model);
  bench.callback([&] { bench_command(given.model, given.bench); });

  CLI::App& logits = add_command(app, "logits", "Write F32 logits [tokens, vocabulary] to a NumPy file", given.model);
  logits.add_option("--tokens", given.logits.tokens, "Token ids, as in 1,2,3")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->required();
  add_images(logits, given.logits.images, "For each run of image tokens, in order");
  logits.add_option("--out", given.logits.out, "The .npy file")->type_name("FILE")->required();
  logits.add_flag("--step", given.logits.step, "Feed one token at a time, as decoding does");
  add_json(logits, given.model);
  logits.callback([&] { logits_command(given.model, given.logits); });
}

void define_files(CLI::App& app, Arguments& given) {
  CLI::App& tokenize = add_command(app, "tokenize", "Print the token ids of raw text", given.model);
  tokenize.add_option("TEXT", given.text, "Standard input is read without it");
  add_json(tokenize, given.model);
  tokenize.callback([&] { tokenize_command(given.model, given.text); });

  CLI::App& info = add_command(app, "info", "Describe a model and the memory that it needs", given.model);
  add_drafting(info, given.model);
  add_json(info, given.model);
  info.callback([&] { info_command(given.model); });
}

void define_managing(CLI::App& app, Arguments& given) {
  CLI::App& pull = *app.add_subcommand("pull", "Download or update a model in the Hugging Face cache");
  pull.add_option("NAME", given.model.name, "A short name, org/name, org/name:Q4_K_M, or an address on the hub")
      ->required();
  pull.callback([&] { pull_command(given.model); });

  CLI::App& list = *app.add_subcommand("list", "List the installed models");
  list.callback([&] { list_command(given.model.json); });

  CLI::App& rm = *app.add_subcommand("rm", "Delete downloaded models, and keep their facts");
  rm.add_option("NAME", given.removed, "As `silt list` shows them")->required();
  rm.callback([&] { rm_command(given.removed, given.model.json); });

  CLI::App& ps = *app.add_subcommand("ps", "List the models that a server has loaded");
  ps.add_option("--host", given.ps.host, "The server's address")->capture_default_str();
  ps.add_option("--port", given.ps.port, "Its port")->check(between(1, 65535))->capture_default_str();
  ps.add_option("--api-key", given.ps.key, "Its key, if it asks for one (SILT_API_KEY)");
  ps.callback([&] { ps_command(given.ps, given.model.json); });
  for (CLI::App* command : {&pull, &list, &rm, &ps}) add_json(*command, given.model);

  CLI::App& choose = *app.add_subcommand("default", "Show or choose the model for commands that name none");
  auto* name = choose.add_option("MODEL", given.model.name, "It is downloaded if need be");
  choose.add_flag("--clear", given.clears_default, "Have none")->excludes(name);
  choose.callback([&] { default_command(given.model.name, given.clears_default); });
}

int run_program(int count, char** words) {
  Arguments given;
  CLI::App app("Runs Qwen3.5 and related language models, and teaches them facts.", "silt");
  app.set_version_flag("--version", "silt " SILT_VERSION);
  app.footer("Exit status: 0 done, 1 failed, 2 wrong usage. `silt help COMMAND` lists a command's options.");
  app.require_subcommand(0, 1);
  define_talking(app, given);
  define_teaching(app, given);
  define_managing(app, given);
  define_serving(app, given);
  define_export(app, given);
  define_qa(app, given);
  define_measuring(app, given);
  define_files(app, given);
  define_guidance(app);
  use_default_model(app, {"run", "chat", "teach", "facts", "forget", "bench", "logits", "tokenize", "info"},
                    given.model);
  return parse_and_run(app, {words + std::min(count, 1), words + count});
}

}  // namespace
}  // namespace silt

int main(int count, char** words) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size is then an error like a full disk
  try {
    return silt::run_program(count, words);
  } catch (const std::bad_alloc&) {
    std::fputs("silt: error: not enough memory; use a smaller model or a shorter prompt\n", stderr);
  } catch (const std::exception& error) {
    silt::note(std::string("error: ") + error.what());
  }
  return 1;
}
