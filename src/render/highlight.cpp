#include "render/highlight.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <mutex>
#include <span>

#include "formats/json_value.h"
#include "text/characters.h"

namespace silt {

extern const char* const lexer_tables;

namespace {

constexpr int pop_state = -1;
constexpr int repeat_state = -2;
constexpr int max_lexer_depth = 16;  // of code within code, as a script in HTML
constexpr uint32_t max_backtracking = 1'000'000;
constexpr uint32_t max_groups = 32;

std::chrono::nanoseconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::vector<int> integers_of(const JsonValue& list) {
  std::vector<int> integers;
  for (const JsonValue& item : list.items()) integers.push_back(static_cast<int>(item.number()));
  return integers;
}

struct LexerRule {
  int pattern;
  const JsonValue* action;
  std::vector<int> steps;
};

// Shared by all threads. A pattern is compiled on first use.
class LexerTables {
 public:
  LexerTables() : json_(JsonValue::parse(lexer_tables, "the lexers")), compiled_(json_["patterns"].items().size()) {
    for (const JsonValue& state : json_["states"].items()) {
      std::vector<LexerRule>& rules = states_.emplace_back();
      for (const JsonValue& rule : state.items()) {
        rules.push_back({static_cast<int>(rule.items()[0].number()), &rule.items()[1], integers_of(rule.items()[2])});
      }
    }
  }

  const JsonValue& first_state(std::string_view language) const { return json_["languages"][language]; }
  std::span<const LexerRule> rules(int state) const { return states_[state]; }

  const pcre2_code* pattern(int number) {
    Compiled& compiled = compiled_[number];
    std::call_once(compiled.once, [&] {
      const std::string_view source = json_["patterns"].items()[number].string();
      int error = 0;
      size_t where = 0;
      compiled.code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                        PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error, &where, nullptr));
      if (compiled.code) pcre2_jit_compile(compiled.code.get(), PCRE2_JIT_COMPLETE);
    });
    return compiled.code.get();
  }

 private:
  struct Compiled {
    std::once_flag once;
    std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code{nullptr, pcre2_code_free};
  };

  JsonValue json_;
  std::vector<Compiled> compiled_;
  std::vector<std::vector<LexerRule>> states_;
};

// Gives each byte of some code its colour.
class Painter {
 public:
  Painter(LexerTables& tables, std::string_view code, std::chrono::nanoseconds deadline)
      : tables_(tables), code_(code), deadline_(deadline), colours_(code.size()) {
    pcre2_set_match_limit(limits_.get(), max_backtracking);
  }

  // A character that no rule takes is passed over, and at the end of such a line the lexer starts afresh.
  void lex(std::string_view part, std::vector<int> stack, int depth) {
    for (size_t at = 0; at < part.size() && thread_time() < deadline_;) {
      const std::span<const LexerRule> rules = tables_.rules(stack.back());
      const auto rule = std::ranges::find_if(rules, [&](const LexerRule& each) { return match(each, part, at); });
      if (rule == rules.end()) {
        if (part[at] == '\n') stack.resize(1);
        at += character_at(part, at).size;
        continue;
      }
      const std::vector<std::string_view> groups = matched_groups(part);
      apply(*rule->action, groups, depth);
      at += groups.front().size();
      for (const int step : rule->steps) {
        if (step != pop_state) stack.push_back(step == repeat_state ? stack.back() : step);
        if (step == pop_state && stack.size() > 1) stack.pop_back();
      }
    }
  }

  std::vector<CodeRun> runs() const {
    std::vector<CodeRun> runs;
    for (size_t begin = 0, end = 0; begin < code_.size(); begin = end) {
      while (end < code_.size() && colours_[end] == colours_[begin]) ++end;
      runs.push_back({code_.substr(begin, end - begin), colours_[begin]});
    }
    return runs;
  }

 private:
  // A rule that PCRE2 refuses, or that backtracks too much, does not match.
  bool match(const LexerRule& rule, std::string_view part, size_t at) {
    groups_found_ = pcre2_match(tables_.pattern(rule.pattern), reinterpret_cast<PCRE2_SPTR>(part.data()), part.size(),
                                at, PCRE2_NO_UTF_CHECK, match_.get(), limits_.get());
    return groups_found_ >= 0;
  }

  std::vector<std::string_view> matched_groups(std::string_view part) const {
    std::vector<std::string_view> groups(groups_found_ > 0 ? groups_found_ : max_groups);
    const size_t* bounds = pcre2_get_ovector_pointer(match_.get());
    for (std::string_view& group : groups) {
      if (bounds[0] != PCRE2_UNSET) group = part.substr(bounds[0], bounds[1] - bounds[0]);
      bounds += 2;
    }
    return groups;
  }

  void apply(const JsonValue& action, std::span<const std::string_view> groups, int depth) {
    const std::string_view whole = groups.front();
    if (whole.empty()) return;
    if (action.is(JsonValue::Kind::string)) {
      std::fill_n(colours_.begin() + (whole.data() - code_.data()), whole.size(), action.string());
    } else if (action.is(JsonValue::Kind::array)) {
      for (size_t group = 1; group < groups.size() && group <= action.items().size(); ++group) {
        apply(action.items()[group - 1], groups.subspan(group, 1), depth);
      }
    } else if (depth < max_lexer_depth) {
      lex(whole, integers_of(action["stack"]), depth + 1);
    }
  }

  LexerTables& tables_;
  std::string_view code_;
  std::chrono::nanoseconds deadline_;
  std::vector<std::string_view> colours_;
  int groups_found_ = 0;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(max_groups, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits_{pcre2_match_context_create(nullptr),
                                                                                    pcre2_match_context_free};
};

}  // namespace

Highlighter::Highlighter() : deadline_(thread_time() + max_time) {}

std::vector<CodeRun> Highlighter::highlight(std::string_view code, std::string_view language) const {
  static LexerTables tables;
  Painter painter(tables, code, deadline_);
  const JsonValue& state = tables.first_state(ascii_lower(language));
  if (!state.is_null()) painter.lex(code, {static_cast<int>(state.number())}, 0);
  return painter.runs();
}

}  // namespace silt
