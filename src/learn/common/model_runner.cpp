#include "learn/common/model_runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

using Conversations = std::vector<std::vector<Message>>;

constexpr const char* placeholder = "QUESTION-GOES-HERE";
constexpr size_t max_spans = 256;  // in a batch; each holds a page or two

Conversations lesson_conversations() {
  return {
      {},
      {{"system", "You are a helpful assistant."}},
      {{"user", "Hi!"}, {"assistant", "Hello! How can I help you today?"}},
      {{"system", "Answer the user's questions."}},
      {{"system", "You are a friendly chatbot."}, {"user", "What is 6 times 7?"}, {"assistant", "42."}},
      {{"system", "You are a research aide for a newspaper. Give careful and factual answers."},
       {"user", "Why is the sea salty?"},
       {"assistant", "The sea is salty because rivers wash minerals out of rocks and carry them into it."}},
  };
}

Conversations test_conversations() {
  return {{{"system", "You assist the staff of a small office."},
           {"user", "Name a fruit."},
           {"assistant", "An apple is a fruit."}}};
}

}  // namespace

ModelRunner::ModelRunner(Assistant& assistant, int layer, int threads, Progress progress)
    : assistant_(assistant),
      layer_(layer),
      width_(assistant.engine().model().width()),
      pool_(threads > 0 ? threads : usable_cores()),
      progress_(std::move(progress)) {
  constexpr int min_context = 1024;
  if (engine().model().layers().size() < 2) fail("a model needs at least two layers to be taught");
  if (engine().context() < min_context) {
    fail("teaching needs a context of {} tokens, and this one holds {}", min_context, engine().context());
  }
  settings_ = make_settings(lesson_conversations());
  test_settings_ = make_settings(test_conversations());

  const Tokens turn =
      assistant.chat_prompt({{"user", "Hi!"}, {"assistant", "Hello!"}}, {.add_generation_prompt = false}).tokens;
  const auto end = std::find_if(turn.rbegin(), turn.rend(), [&](int32_t token) { return is_stop(token); });
  if (end != turn.rend()) end_of_turn_ = {*end};
  compile_lower_layers();
}

std::vector<PromptContext> ModelRunner::make_settings(const Conversations& conversations) {
  std::vector<PromptContext> settings;
  for (const std::vector<Message>& messages : conversations) {
    settings.push_back(make_setting(messages, false, settings));
    if (assistant_.chat_template().has_thinking_switch()) settings.push_back(make_setting(messages, true, settings));
  }
  return settings;
}

PromptContext ModelRunner::make_setting(std::vector<Message> messages, bool thinking,
                                        std::span<const PromptContext> others) {
  messages.push_back({"user", placeholder});
  const std::vector<PromptPart> parts = assistant_.chat_template().render(messages, {.thinking = thinking});
  const auto question = std::ranges::find(parts, PromptPart{placeholder, true});
  if (question == parts.end()) fail("the chat template changes the user's message, so the model cannot be taught");
  Tokens opening = tokenizer().encode({parts.begin(), question});
  const bool is_read = !others.empty() && others.back().opening.tokens == opening;
  const ReplyParser::Start start = ReplyParser::start_after(parts);
  return {is_read ? CachedPrefix{std::move(opening), others.back().opening.state.fork()} : open(std::move(opening)),
          tokenizer().encode({question + 1, parts.end()}), thinking || start == ReplyParser::Start::thinking, start};
}

void ModelRunner::compile_lower_layers() {
  const Model& model = engine().model();
  Graph graph;
  const LayerValues values = model.run_layer(graph, model.run_layers(graph, model.embed(graph), 0, layer_), layer_);
  inputs_ = graph.result(graph.select(values.mlp_input));
  residual_ = graph.result(graph.select(values.out));
  for (const Gate& gate : values.mlp_gates) gates_.push_back({graph.result(graph.select(gate.logits)), gate.gain});
  lower_capacity_ = std::max(engine().capacity().tokens, longest_passage);
  lower_layers_ = engine().backend().compile(graph, {lower_capacity_, lower_capacity_});
}

void ModelRunner::report(std::string_view phase, int at, int of) {
  phase_ = phase;
  at_ = at;
  of_ = of;
  tick();
}

void ModelRunner::in_parallel(int tasks, const std::function<void(int)>& body) {
  const int part = 4 * pool_.size();
  for (int done = 0; done < tasks; done += part) {
    pool_.run(std::min(part, tasks - done), [&](int task, int) { body(done + task); });
    tick();
  }
}

Tokens ModelRunner::encode(std::string_view user_text) const {
  const PromptPart part{std::string(user_text), true};
  return tokenizer().encode({&part, 1});
}

Tokens ModelRunner::encode_until(std::string_view user_text, size_t end) const {
  Tokens tokens = encode(user_text);
  size_t count = 0;
  for (size_t bytes = 0; count < tokens.size() && bytes < end; ++count)
    bytes += tokenizer().bytes(tokens[count]).size();
  tokens.resize(count);
  return tokens;
}

// A model that is thinking learns to recall the fact there, and then to say it.
Tokens ModelRunner::encode_reply(const PromptContext& setting, std::string_view reply) const {
  std::vector<PromptPart> parts;
  if (setting.thinking) {
    parts = {{setting.start == ReplyParser::Start::thinking ? "" : "<think>\n"},
             {std::string(reply), true},
             {"\n</think>\n\n"}};
  }
  parts.push_back({std::string(reply), true});
  return joined(tokenizer().encode(parts), end_of_turn_);
}

CachedPrefix ModelRunner::open(std::string_view raw) { return open(assistant_.raw_prompt(raw).tokens); }

CachedPrefix ModelRunner::open(Tokens tokens) {
  const Sequence empty = engine().new_sequence();
  const Passage passage{&empty, tokens};
  return {std::move(tokens), std::move(advance({&passage, 1}).front())};
}

std::vector<Sequence> ModelRunner::advance(std::span<const Passage> passages) {
  std::vector<Sequence> states;
  states.reserve(passages.size());
  Batch batch;
  const auto flush = [&] {
    if (!batch.spans.empty()) engine().run(batch);
    batch = {};
    tick();
  };
  for (const Passage& passage : passages) {
    Sequence& state = states.emplace_back(passage.after->fork());
    for (std::span<const int32_t> left = passage.tokens; !left.empty();) {
      const size_t capacity = engine().capacity().tokens;
      const size_t rows = std::min(left.size(), capacity);
      if (batch.tokens.size() + rows > capacity || batch.spans.size() == max_spans) flush();
      batch.spans.push_back(state.extend(static_cast<int>(rows)));
      batch.tokens = joined(std::move(batch.tokens), left.first(rows));
      left = left.subspan(rows);
    }
  }
  flush();
  return states;
}

LayerRows ModelRunner::look(std::span<const Passage> passages) {
  const int streams = engine().model().streams();
  LayerRows rows{{width_}, {streams * width_}, {streams}};
  while (!passages.empty()) {
    Batch batch;
    std::vector<Sequence> states;
    states.reserve(max_spans);
    for (; !passages.empty() && states.size() < max_spans; passages = passages.subspan(1)) {
      const Passage& passage = passages.front();
      const auto first = static_cast<int>(batch.tokens.size());
      const auto count = static_cast<int>(passage.tokens.size());
      if (count > longest_passage) fail("a lesson's text has {} tokens, and {} is the most", count, longest_passage);
      if (first + count > lower_capacity_) break;
      batch.spans.push_back(states.emplace_back(passage.after->fork()).peek(count));
      batch.tokens = joined(std::move(batch.tokens), passage.tokens);
      for (int row = passage.first_wanted; row < count; ++row) batch.outputs.push_back(first + row);
    }
    lower_layers_->submit(batch);
    rows.inputs.append(lower_layers_->read(inputs_));
    rows.residual.append(lower_layers_->read(residual_));
    read_shares(static_cast<int>(batch.outputs.size()), rows.shares);
    tick();
  }
  return rows;
}

void ModelRunner::read_shares(int rows, Matrix& shares) {
  std::vector<float> all(static_cast<size_t>(rows) * shares.columns, 1);
  for (const Gate& gate : gates_) {
    const std::span<const float> logits = lower_layers_->read(gate.logits);
    for (size_t at = 0; at < all.size(); ++at)
      all[at] *= gate.gain / (1 + std::exp(-logits[at * logits.size() / all.size()]));
  }
  shares.append(all);
}

Request ModelRunner::request(const CachedPrefix& opening, const Tokens& tokens, int max_tokens) const {
  return {.prompt = joined(opening.tokens, tokens), .max_tokens = max_tokens, .resume = opening.state.fork()};
}

void ModelRunner::generate(std::vector<Request> requests) {
  Scheduler scheduler(engine(), Scheduler::Prompts::packed);
  bool failed = false;
  for (Request& request : requests) {
    request.on_finish = [&](Finish finish) { failed |= finish == Finish::failed; };
    scheduler.add(std::move(request));
  }
  while (scheduler.step()) tick();
  if (failed) fail("the model's logits are not numbers; its file may be damaged");
}

bool ModelRunner::is_stop(int32_t token) const { return std::ranges::count(tokenizer().stop_tokens(), token) > 0; }

}  // namespace silt
