#include "cli/teach.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/fact_output.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "cli/progress_bar.h"
#include "export/rewrite.h"
#include "learn/copies.h"
#include "pocket/names.h"
#include "pocket/relatives.h"
#include "pocket/search.h"
#include "text/characters.h"

namespace silt {
namespace {

Progress shown_on(ProgressBar& bar) {
  return [&bar](std::string_view phase, int at, int of) { bar.show(phase, at, of); };
}

Path pocket_to_change(const Model& model, const ModelOptions& options) {
  if (options.no_pocket) fail("--no-pocket leaves the facts out, so they cannot be changed");
  return pocket_path(model, options);
}

Learner learner_for(Assistant& assistant, const ModelOptions& options, ProgressBar& bar) {
  return {assistant, pocket_to_change(assistant.engine().model(), options), options.placement.threads, shown_on(bar)};
}

void print_forgotten(const std::vector<Fact>& facts, const ModelOptions& options) {
  if (options.json) return print_json_forgotten(facts);
  if (facts.empty()) note("there were no facts");
  for (const Fact& fact : facts) print(fact_line("forgot", fact) + "\n");
}

void offer_to_forget(Assistant& assistant, const ModelOptions& options, const std::vector<Fact>& stale) {
  std::vector<std::string> ids;
  if (!options.json && can_ask()) {
    for (const Fact& fact : stale) {
      if (confirm(fact_line("forget", fact) + "?")) ids.push_back(fact.id);
    }
    if (!ids.empty()) forget(assistant, options, ids);
    return;
  }
  std::string listed;
  for (const Fact& fact : stale) listed += " " + fact.id;
  note(text("older facts that may be outdated were kept. --replace removes them, and so does: silt forget MODEL{}",
            listed));
}

// With those that an export's file holds although its pocket has lost them.
std::vector<Fact> forgettable_facts(const Model& model, const ModelOptions& options) {
  const Path path = pocket_to_change(model, options);
  if (options.pocket && !std::filesystem::exists(path) && relatives_of(path, model).empty())
    fail("{} does not exist", path.string());
  std::vector<Fact> facts = all_facts(path, model);
  std::set<std::string> listed;
  for (const Fact& fact : facts) listed.insert(fact.id);
  for (Fact& fact : exported_facts(model)) {
    fact.pinned = false;
    if (!listed.contains(fact.id)) facts.push_back(fact);
  }
  return facts;
}

// `name` is a model, whose waiting facts count too, or a pocket file.
PocketContents facts_to_carry(const std::string& name, const Path& target) {
  PocketContents source;
  Path path = name;
  bool is_export = false;
  if (path.extension() == ".safetensors") {
    source = read_any_pocket(path);
  } else {
    const auto [given, pocket] = std::filesystem::exists(name) ? ModelAndPocket{name} : split_pocket_name(name);
    const ModelFile file = open_model(given);
    const Model model(file, nullptr);
    path = pocket ? named_pocket_path(model, *pocket) : default_pocket_path(model);
    source = read_pocket(path, model);
    source.waiting = waiting_facts(source, path, model);
    is_export = file.appendix != nullptr;
    if (!source.waiting.empty()) label_pocket(path, model);  // a link then leads on to its relatives
  }
  if (source.groups.empty() && source.waiting.empty()) fail("{} has been taught no facts", name);
  if (!is_export) link_pockets(path, target);
  return source;
}

void carry(const ModelOptions& options, const PocketContents& source) {
  const std::unique_ptr<Assistant> assistant = load_untaught_assistant(options);
  ProgressBar bar;
  const LessonOutcome outcome{learner_for(*assistant, options, bar).carry(source)};
  bar.clear();
  options.json ? print_json(outcome, {}) : print_outcome(outcome, {});
  if (std::ranges::none_of(outcome.verdicts, &Verdict::learned)) fail("nothing was learned");
}

// The export's file goes first, and then its pocket, which a running chat or server follows.
void forget_in_export(const Model& outline, const ModelOptions& options, std::span<const std::string> ids, bool all) {
  const std::set<std::string> wanted(ids.begin(), ids.end());
  std::vector<Fact> facts = forgettable_facts(outline, options);
  std::erase_if(facts, [&](const Fact& fact) { return !all && !wanted.contains(fact.id); });
  for (const Fact& fact : facts) {
    if (fact.pinned) fail("the fact {} is pinned; unpin it first", fact.id);
  }
  const std::unique_ptr<Assistant> assistant = all ? nullptr : load_untaught_assistant(options);
  ProgressBar bar;
  const auto forget_from = [&](const Path& pocket, std::span<const std::string> named) {
    Learner learner{*assistant, pocket, options.placement.threads, shown_on(bar)};
    learner.export_is_rewritten = true;
    learner.forget(named);
  };
  const auto change = [&](const Path& path) {
    PocketContents pocket = read_pocket(path, outline);
    if (all) pocket.groups.clear();
    std::vector<std::string> held;
    for (auto& [name, group] : pocket.groups) {
      for (Fact& fact : group.facts) {
        if (!wanted.contains(fact.id)) continue;
        fact.pinned = false;
        held.push_back(fact.id);
      }
    }
    write_pocket(path, pocket);
    if (!all) forget_from(path, held);
  };
  rewrite_export(outline, change, shown_on(bar));
  const Path pocket = pocket_to_change(outline, options);
  all ? static_cast<void>(forget_all(pocket, outline, shown_on(bar))) : forget_from(pocket, ids);
  bar.clear();
  print_forgotten(facts, options);
}

}  // namespace

Document typed_input(std::string_view typed) {
  if (trim(typed).empty()) fail("the text is empty");
  return names_document(trim(typed)) ? read_documents(std::array{Path(trim(typed))}) : read_typed_text(typed);
}

void teach(Assistant& assistant, const ModelOptions& options, const Document& document, bool replace) {
  ProgressBar bar;
  const LessonOutcome outcome = learner_for(assistant, options, bar).teach(document, {.replace = replace});
  bar.clear();
  options.json ? print_json(outcome, document) : print_outcome(outcome, document);
  if (!replace && !outcome.stale().empty()) offer_to_forget(assistant, options, outcome.stale());
  if (std::ranges::none_of(outcome.verdicts, &Verdict::learned)) fail("nothing was learned");
}

std::vector<std::string> choose_facts(const Model& model, const ModelOptions& options,
                                      std::span<const std::string> queries, bool agreed) {
  const std::vector<Fact> facts = forgettable_facts(model, options);
  std::vector<std::string> ids;
  std::set<std::string> seen;
  bool is_wholesale = false;
  bool is_search = false;
  for (const std::string& query : queries) {
    const Matches matches = find_facts(facts, query);
    if (matches.facts.empty())
      fail("there is no fact with the id '{0}', and none from that source or with those words", printable(query));
    if (matches.by == MatchedBy::id && matches.facts.size() > 1)
      fail("{} ids start with '{}'", matches.facts.size(), printable(query));
    is_wholesale |= matches.by != MatchedBy::id;
    is_search |= matches.by == MatchedBy::words;
    for (const Fact& fact : matches.facts) {
      if (!seen.insert(fact.id).second) continue;
      ids.push_back(fact.id);
      if (matches.by != MatchedBy::id) note(fact_line("to forget", fact));
    }
  }
  if (agreed || !is_wholesale) return ids;
  if (can_ask() ? !confirm(text("forget {} of {} facts?", ids.size(), facts.size())) : is_search) {
    fail("nothing was forgotten{}", can_ask() ? "" : "; to forget what a search finds, add --yes");
  }
  return ids;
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

void list_facts(const Model& model, const ModelOptions& options, std::string_view query) {
  const PocketContents pocket = load_pocket(model, options);
  std::set<std::string> waiting_ids;
  for (const Fact& fact : pocket.waiting) waiting_ids.insert(fact.id);
  std::vector<Fact> found = pocket.facts_and_waiting();
  const bool has_any = !found.empty();
  if (!query.empty()) found = find_facts(found, query).facts;
  std::vector<Fact> facts;
  std::vector<Fact> waiting;
  for (const Fact& fact : found) (waiting_ids.contains(fact.id) ? waiting : facts).push_back(fact);
  if (options.json) return print_json(facts, waiting);
  if (found.empty()) note(has_any ? "no fact fits that" : "no facts have been taught");
  for (const Fact& fact : facts) print_listed(fact, false);
  for (const Fact& fact : waiting) print_listed(fact, true);
}

void teach_command(const ModelOptions& options, const TeachOptions& lesson) {
  const auto with_pocket = [&](const auto& use) {
    const ModelFile file = open_model(options);
    const Model outline(file, nullptr);
    return use(outline, pocket_to_change(outline, options));
  };
  const auto read_source = [&](const Model&, const Path& path) { return facts_to_carry(*lesson.from, path); };
  const auto has_waiting = [](const Model& model, const Path& path) {
    return !waiting_facts(read_pocket(path, model), path, model).empty();
  };
  if (lesson.from) return carry(options, with_pocket(read_source));

  const std::vector<Path> files(lesson.files.begin(), lesson.files.end());
  std::string input;
  if (files.empty() && !lesson.text) {
    const bool is_typed = isatty(STDIN_FILENO) != 0;
    if (!is_typed) input = argument_or_input({});
    if (trim(input).empty() && !lesson.dry_run && with_pocket(has_waiting)) return carry(options, {});
    if (is_typed) input = argument_or_input({});
  }
  const Document document = !files.empty() ? read_documents(files)
                            : lesson.text  ? typed_input(*lesson.text)
                                           : read_typed_text(input);
  {
    const ModelFile file = open_model(options);
    const Model outline(file, nullptr);
    const PocketContents pocket = read_pocket(pocket_to_change(outline, options), outline);
    if (!lesson.dry_run || document.skipped.empty()) check_room(pocket, document);
    if (lesson.dry_run) {
      const std::unique_ptr<Backend> backend = open_likely_backend(options.placement);
      const LessonEstimate estimate = estimate_lesson(*backend, outline, pocket, document);
      return options.json ? print_json(document, estimate) : print_plan(document, estimate, backend->name());
    }
  }
  teach(*load_untaught_assistant(options), options, document, lesson.replace);
}

void facts_command(const ModelOptions& options, const FactsOptions& facts) {
  const ModelFile file = open_model(options);
  const Model model(file, nullptr);
  ProgressBar bar;
  if (facts.pin) pin_fact(pocket_to_change(model, options), model, *facts.pin, true, shown_on(bar));
  if (facts.unpin) pin_fact(pocket_to_change(model, options), model, *facts.unpin, false, shown_on(bar));
  bar.clear();
  list_facts(model, options, facts.query);
}

void forget_command(const ModelOptions& options, const ForgetOptions& wanted) {
  const ModelFile file = open_model(options);
  const Model outline(file, nullptr);
  const std::vector<Fact> exported = exported_facts(outline);
  if (wanted.all) {
    if (!exported.empty()) return forget_in_export(outline, options, {}, true);
    if (options.pocket && !std::filesystem::exists(pocket_path(outline, options)))
      note(text("{} does not exist", *options.pocket));
    return forget_all(outline, options);
  }
  const std::vector<std::string> ids = choose_facts(outline, options, wanted.queries, wanted.yes);
  const std::set<std::string> named(ids.begin(), ids.end());
  if (std::ranges::any_of(exported, [&](const Fact& fact) { return named.contains(fact.id); })) {
    return forget_in_export(outline, options, ids, false);
  }
  forget(*load_untaught_assistant(options), options, ids);
}

}  // namespace silt
