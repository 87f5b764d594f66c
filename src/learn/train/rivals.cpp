#include "learn/train/rivals.h"

#include <algorithm>

#include "base/error.h"
#include "pocket/neurons.h"

namespace silt {
namespace {

constexpr size_t max_rival_rows = 32;
constexpr size_t subjects_at_once = 64;

std::string entry_name(const char* kind, const Subject& subject) {
  return text("{}-{:016x}", kind, lesson_seed(subject.facts));
}

// A subject as the others see it: its main question, and its name in two stock frames.
struct Rival {
  const std::string* identity;
  Subject* subject;
  std::vector<Passage> passages;
  std::vector<size_t> name_ends;  // by passage: the tokens up to the name's last
  HostTensor rows;                // for every wanted token of the passages
};

void write_passages(const ModelRunner& runner, const Background& background, Rival& rival) {
  const Sequence* after = &runner.plain_setting().opening.state;
  const Fact& fact = rival.subject->facts.front();
  const Wording question = wording_of(fact.questions.front(), fact.subject);
  const Tokens asked = runner.encode(question.text);
  rival.passages.push_back({after, background.is_steady ? asked : joined(asked, runner.plain_setting().closing)});
  rival.name_ends.push_back(runner.encode_until(question.text, question.mention.end).size());
  for (const Frame& frame : {stock_frames()[5], stock_frames()[8]}) {
    const Wording wording = fill(frame, fact.subject);
    const auto first = static_cast<int>(runner.encode_until(wording.text, wording.mention.begin).size()) - 1;
    rival.passages.push_back({after, runner.encode_until(wording.text, wording.mention.end), first});
    rival.name_ends.push_back(rival.passages.back().tokens.size());
  }
}

int64_t row_count(const Rival& rival) {
  int64_t rows = 0;
  for (const Passage& passage : rival.passages) rows += std::ssize(passage.tokens) - passage.first_wanted;
  return rows;
}

std::vector<Rival> gather_rivals(ModelRunner& runner, const Background& background, const RowCache& cache,
                                 PocketContents& pocket) {
  std::vector<Rival> rivals;
  for (auto& [identity, subject] : pocket.subjects) {
    runner.report("telling subjects apart", static_cast<int>(rivals.size()), static_cast<int>(pocket.subjects.size()));
    Rival& rival = rivals.emplace_back(&identity, &subject);
    write_passages(runner, background, rival);
    const std::string name = entry_name("rival", subject);
    std::optional<TensorMap> cached = cache.find(name);
    if (!cached || cached->at("rows").rows() != row_count(rival)) {
      cached = cache.store(name, std::array{to_half_rows("rows", runner.look(rival.passages).inputs)});
    }
    rival.rows = cached->at("rows");
  }
  return rivals;
}

struct Clash {
  float score;
  const Rival* rival;
  int64_t row;
};

// Where another subject's question really names this one, the key should fire, unless the other's name ends there.
void find_clashes(const Tokenizer& tokenizer, const Background& background, const Subject& subject,
                  const Gating& gating, const Rival& other, std::vector<Clash>& clashes) {
  if (other.subject == &subject) return;
  const std::vector<float> scores = gate_scores(background, other.rows, gating);
  int64_t row = 0;
  for (size_t at = 0; at < other.passages.size(); ++at) {
    const std::span<const int32_t> tokens = other.passages[at].tokens;
    for (size_t end = other.passages[at].first_wanted + 1; end <= tokens.size(); ++end, ++row) {
      if (scores[row] <= clash_score) continue;
      if (end != other.name_ends[at] && ends_in_mention(tokenizer, tokens.first(end), subject.name())) continue;
      clashes.push_back({scores[row], &other, row});
    }
  }
}

// The rows of others that clash most. Their subjects join `names`.
Matrix worst_clashes(const ModelRunner& runner, const Background& background, const Subject& subject,
                     const Gating& gating, std::span<const Rival> rivals, std::set<std::string>& names) {
  std::vector<Clash> clashes;
  for (const Rival& other : rivals) find_clashes(runner.tokenizer(), background, subject, gating, other, clashes);
  std::ranges::stable_sort(clashes, std::greater{}, &Clash::score);
  clashes.resize(std::min(clashes.size(), max_rival_rows));
  Matrix rows{runner.width()};
  for (const Clash& clash : clashes) {
    append_half_row(rows, clash.rival->rows, clash.row);
    names.insert(*clash.rival->identity);
  }
  return rows;
}

KeyRows key_rows(ModelRunner& runner, const Background& background, const Namer& namer, const RowCache& cache,
                 const Subject& subject) {
  if (const std::optional<TensorMap> cached = cache.find(entry_name("key", subject))) {
    return {cached->at("rows"), cached->at("bounds").to_floats()};
  }
  KeyRows support = fit_keys(runner, background, namer, std::array{&subject}).front().support;
  cache_key_rows(cache, subject, support);
  return support;
}

std::vector<Subject*> touched_subjects(ModelRunner& runner, const Background& background, std::span<const Rival> rivals,
                                       const std::set<std::string>& changed) {
  std::vector<const Rival*> newcomers;
  std::vector<Subject*> touched;
  for (const Rival& rival : rivals) {
    if (changed.contains(*rival.identity)) newcomers.push_back(&rival);
    touched.push_back(rival.subject);
  }
  if (!background.is_steady) return touched;  // a newcomer may clash with a key in any round of its fitting
  runner.in_parallel(static_cast<int>(rivals.size()), [&](int at) {
    const auto is_changed = [&](const std::string& identity) { return changed.contains(identity); };
    if (is_changed(*rivals[at].identity) || std::ranges::any_of(touched[at]->rivals, is_changed)) return;
    std::vector<Clash> clashes;
    for (const Rival* other : newcomers) {
      find_clashes(runner.tokenizer(), background, *touched[at], gating_of(*touched[at]), *other, clashes);
    }
    if (clashes.empty()) touched[at] = nullptr;
  });
  std::erase(touched, nullptr);
  return touched;
}

}  // namespace

void cache_key_rows(const RowCache& cache, const Subject& subject, const KeyRows& support) {
  cache.store(entry_name("key", subject),
              std::array{support.rows, make_tensor("bounds", {std::ssize(support.bounds)}, support.bounds)});
}

void uncache_rows(const RowCache& cache, const Subject& subject) {
  cache.remove(entry_name("key", subject));
  cache.remove(entry_name("rival", subject));
}

void settle_rivals(ModelRunner& runner, const Background& background, const Namer& namer, const RowCache& cache,
                   const std::set<std::string>& changed, PocketContents& pocket) {
  const std::vector<Rival> rivals = gather_rivals(runner, background, cache, pocket);
  const std::vector<Subject*> touched = touched_subjects(runner, background, rivals, changed);
  for (size_t done = 0; done < touched.size(); done += subjects_at_once) {
    runner.report("adjusting keys", static_cast<int>(done), static_cast<int>(touched.size()));
    const auto count = static_cast<int>(std::min(subjects_at_once, touched.size() - done));
    const std::span<Subject* const> part = std::span(touched).subspan(done, count);
    std::vector<std::set<std::string>> names(count);
    const auto mine = [&](int at, const Gating& gating) {
      return worst_clashes(runner, background, *part[at], gating, rivals, names[at]);
    };
    runner.in_parallel(count, [&](int at) { mine(at, gating_of(*part[at])); });
    std::vector<KeyRows> supports(count);
    for (int at = 0; at < count; ++at) {
      if (!names[at].empty()) supports[at] = key_rows(runner, background, namer, cache, *part[at]);
    }
    runner.in_parallel(count, [&](int at) {
      Subject& subject = *part[at];
      const Miner miner = std::bind_front(mine, at);
      set_gates(subject, names[at].empty() ? subject.key
                                           : refit_key(background, runner.tokenizer(), subject, supports[at], miner));
      subject.rivals.assign(names[at].begin(), names[at].end());
    });
  }
}

}  // namespace silt
