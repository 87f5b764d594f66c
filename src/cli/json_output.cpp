#include "cli/json_output.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/console.h"
#include "learn/copies.h"
#include "learn/write/reading.h"

namespace silt {
namespace {

using Json = nlohmann::json;

void print_value(const Json& value) { print(value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"); }

Json ids_of(const std::vector<Fact>& facts) {
  Json ids = Json::array();
  for (const Fact& fact : facts) ids.push_back(fact.id);
  return ids;
}

Json describe(const Fact& fact, bool learned, const std::string& reason) {
  const Origin origin = fact.origins.empty() ? Origin() : fact.origins.back();
  return {{"id", fact.id},
          {"text", fact.text},
          {"state", learned ? "learned" : "missed"},
          {"reason", reason},
          {"heading", fact.heading},
          {"before", fact.before},
          {"subject", fact.subject},
          {"question", fact.question},
          {"answer", fact.answer},
          {"questions", fact.questions},
          {"pinned", fact.pinned},
          {"source", origin.source},
          {"line", origin.line},
          {"date", fact.date}};
}

Json skipped_lines(const Document& document) {
  Json lines = Json::array();
  for (const auto& [source, line, words, reason] : document.skipped) {
    lines.push_back({{"source", source}, {"line", line}, {"text", words}, {"reason", reason}});
  }
  return lines;
}

}  // namespace

void print_json(const Reply& reply, const Prompt& prompt, const Backend& backend) {
  print_value({{"text", reply.text.answer},
               {"reasoning", reply.text.reasoning},
               {"tokens", reply.tokens},
               {"prompt_tokens", prompt.tokens.size()},
               {"finish_reason", reply.finish == Finish::stop ? "stop" : "length"},
               {"drafted_tokens", reply.drafted},
               {"accepted_tokens", reply.accepted},
               {"still_thinking", reply.still_thinking},
               {"device", backend.name()}});
}

void print_json(const BenchResult& result, const BenchOptions& options, const Backend& backend) {
  print_value({{"prefill_tok_s", result.prefill_tokens_per_second},
               {"decode_tok_s", result.decode_tokens_per_second},
               {"decode_gb_s", result.decode_bytes_per_second / 1e9},
               {"check_cost", result.check_cost},
               {"cycle_cost", result.cycle_cost},
               {"peak_bytes", result.peak_bytes},
               {"expert_hit_rate", result.expert_hit_rate ? Json(*result.expert_hit_rate) : Json()},
               {"prompt_tokens", options.prompt},
               {"new_tokens", options.generate},
               {"depth", options.depth},
               {"streams", options.streams},
               {"repeats", options.repeats},
               {"device", backend.name()},
               {"description", backend.description()}});
}

void print_json(const ModelFile& file, const Model& model, const MemoryNeeds& memory, size_t facts) {
  Json types = Json::object();
  for (const auto& [type, bytes] : model.totals().bytes_by_type) types[std::string(info(type).name)] = bytes;
  Json plan = {{"error", memory.refusal}};
  if (const auto& budget = memory.budget) {
    plan = {{"total", budget->total},     {"runtime", budget->runtime},
            {"weights", budget->weights}, {"expert_cache", budget->expert_cache},
            {"buffers", budget->buffers}, {"states", budget->states},
            {"needed", budget->needed},   {"host", budget->host},
            {"context", budget->context}};
  }
  print_value({{"path", file.path.string()},
               {"architecture", model.architecture()},
               {"parameters", model.totals().parameters},
               {"layers", model.layers().size()},
               {"width", model.width()},
               {"vocabulary", model.vocabulary()},
               {"context", model.context()},
               {"vision", has_vision_tower(file)},
               {"types", types},
               {"weight_bytes", model.totals().bytes},
               {"state_bytes_per_sequence", memory.per_sequence},
               {"state_bytes_per_token", memory.per_token},
               {"memory_bytes", memory.total},
               {"memory_plan", plan},
               {"facts", facts},
               {"fingerprint", text("{:016x}", model.fingerprint())}});
}

void print_json(const LessonOutcome& outcome, const Document& document) {
  Json list = Json::array();
  for (const Verdict& verdict : outcome.verdicts) {
    std::vector<Fact> replaced = verdict.outdated;
    std::erase_if(replaced, [&](const Fact& old) { return !outcome.replaced || old.pinned; });
    Json& described = list.emplace_back(describe(verdict.fact, verdict.learned, verdict.reason));
    described["outdated"] = ids_of(verdict.outdated);
    described["replaced"] = ids_of(replaced);
  }
  Json carried = Json::array();
  for (const Verdict& verdict : outcome.carried)
    carried.push_back(describe(verdict.fact, verdict.learned, verdict.reason));
  print_value({{"facts", list},
               {"carried", carried},
               {"skipped", skipped_lines(document)},
               {"departed", ids_of(outcome.departed)},
               {"forgotten", ids_of(outcome.replaced ? outcome.stale() : std::vector<Fact>())}});
}

void print_json(const Document& document, const LessonEstimate& estimate) {
  Json passages = Json::array();
  for (const Passage& passage : document.passages) {
    passages.push_back({{"text", fact_text(passage)},
                        {"heading", passage.heading},
                        {"source", passage.source},
                        {"line", passage.line}});
  }
  print_value({{"passages", passages},
               {"skipped", skipped_lines(document)},
               {"new_passages", estimate.new_passages},
               {"seconds", estimate.seconds},
               {"preparation_seconds", estimate.preparation_seconds}});
}

void print_json(const std::vector<Fact>& facts, const std::vector<Fact>& waiting) {
  Json list = Json::array();
  for (const Fact& fact : facts) list.push_back(describe(fact, true, ""));
  for (const Fact& fact : waiting) list.emplace_back(describe(fact, false, waiting_reason))["state"] = "waiting";
  print_value({{"facts", list}});
}

void print_json(const ExportResult& result) {
  Json lost = result.lost ? Json::array() : Json();
  for (const Fact& fact : result.lost.value_or(std::vector<Fact>()))
    lost.push_back({{"id", fact.id}, {"text", fact.text}});
  print_value({{"path", result.path}, {"bytes", result.bytes}, {"facts", result.facts}, {"lost", lost}});
}

void print_json_forgotten(const std::vector<Fact>& facts) { print_value({{"forgotten", ids_of(facts)}}); }

void print_json_tokens(std::span<const int32_t> tokens) {
  print_value({{"tokens", std::vector(tokens.begin(), tokens.end())}});
}

void print_json_path(const Path& path) { print_value({{"path", path.string()}}); }

}  // namespace silt
