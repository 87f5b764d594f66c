#include "cli/teach.h"

#include <algorithm>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "text/characters.h"

namespace silt {
namespace {

Progress shown_on(ProgressBar& bar) {
  return [&bar](std::string_view phase, int at, int of) { bar.show(phase, static_cast<double>(at) / of, ""); };
}

Path pocket_to_change(const Model& model, const ModelOptions& options) {
  if (options.no_pocket) fail("--no-pocket leaves the facts out, so they cannot be changed");
  return pocket_path(model, options);
}

Learner learner_for(Assistant& assistant, const ModelOptions& options, ProgressBar& bar) {
  return {assistant, pocket_to_change(assistant.engine().model(), options), options.placement.threads, shown_on(bar)};
}

// Control characters in a fact's text must not reach the terminal.
void print_fact(std::string_view state, const Fact& fact) {
  std::string words = fact.text;
  std::ranges::replace_if(words, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  print(text("{:<9} {}  {}\n", state, fact.id, words));
}

void print_forgotten(const std::vector<Fact>& facts, const ModelOptions& options) {
  if (options.json) return print_json_forgotten(facts);
  if (facts.empty()) note("there were no facts");
  for (const Fact& fact : facts) print_fact("forgot", fact);
}

}  // namespace

TeachingInput typed_input(std::string_view typed) {
  if (trim(typed).empty()) fail("the text is empty");
  return parse_teaching_file("text.txt", typed);
}

void teach(Assistant& assistant, const ModelOptions& options, const TeachingInput& input) {
  ProgressBar bar;
  const std::vector<Verdict> verdicts = learner_for(assistant, options, bar).teach(input);
  bar.clear();
  if (options.json) {
    print_json(verdicts);
  } else {
    for (const Verdict& verdict : verdicts) {
      print_fact(verdict.learned ? "learned" : "missed", verdict.fact);
      if (!verdict.learned) print(text("{:22}{}\n", "", verdict.reason));
      for (const Fact& old : verdict.replaced) print_fact("replaced", old);
    }
  }
  if (std::ranges::none_of(verdicts, &Verdict::learned)) fail("nothing was learned");
}

void forget(Assistant& assistant, const ModelOptions& options, std::span<const std::string> ids) {
  ProgressBar bar;
  const std::vector<Fact> facts = learner_for(assistant, options, bar).forget(ids);
  bar.clear();
  print_forgotten(facts, options);
}

void forget_all(const Model& model, const ModelOptions& options) {
  ProgressBar bar;
  const std::vector<Fact> facts = forget_all(pocket_to_change(model, options), model, shown_on(bar));
  bar.clear();
  print_forgotten(facts, options);
}

void list_facts(const Model& model, const ModelOptions& options) {
  const std::vector<Fact> facts = load_pocket(model, options).facts();
  if (options.json) return print_json(facts);
  if (facts.empty()) note("no facts have been taught");
  for (const Fact& fact : facts) print_fact(fact.pinned ? "pinned" : "learned", fact);
}

void teach_command(const ModelOptions& model, const TeachOptions& options) {
  const TeachingInput input =
      options.file ? read_teaching_file(*options.file) : typed_input(argument_or_input(options.text));
  teach(*load_untaught_assistant(model), model, input);
}

void facts_command(const ModelOptions& options, const FactsOptions& facts) {
  const ModelFile file = open_model(options.name);
  const Model model(file, nullptr);
  ProgressBar bar;
  if (facts.pin) pin_fact(pocket_to_change(model, options), model, *facts.pin, true, shown_on(bar));
  if (facts.unpin) pin_fact(pocket_to_change(model, options), model, *facts.unpin, false, shown_on(bar));
  bar.clear();
  list_facts(model, options);
}

void forget_command(const ModelOptions& model, const ForgetOptions& options) {
  if (!options.all) return forget(*load_untaught_assistant(model), model, options.ids);
  const ModelFile file = open_model(model.name);
  forget_all(Model(file, nullptr), model);
}

}  // namespace silt
