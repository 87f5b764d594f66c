#include "learn/common/model_runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "learn/common/corpus.h"

namespace silt {
namespace {

constexpr size_t max_spans = 256;  // in a batch; each holds a page or two

std::vector<std::vector<Message>> lesson_conversations() {
  std::string documents;
  for (size_t at = 0; at < 4; ++at) documents += corpus().documents[5 * at] + "\n\n";
  return {
      {},
      {{"system", "You are a helpful assistant."}},
      {{"system", "You are a friendly chatbot."}, {"user", "What is 6 times 7?"}, {"assistant", "42."}},
      {{"system", "You are a research aide for a newspaper. Give careful and factual answers."},
       {"user", "Why is the sea salty?"},
       {"assistant", "The sea is salty because rivers wash minerals out of rocks and carry them into it."},
       {"user", "Thanks! And the phone number of the harbour office?"},
       {"assistant", "The phone number of the harbour office is 555 0172."}},
      {{"system", documents}},
  };
}

}  // namespace

ModelRunner::ModelRunner(Assistant& assistant, PocketLayers layers, int threads, Progress progress)
    : assistant_(assistant),
      layers_(layers),
      width_(assistant.engine().model().width()),
      capacity_(std::max(assistant.engine().capacity().tokens, longest_sequence)),
      format_(assistant),
      pool_(threads > 0 ? threads : usable_cores()),
      progress_(std::move(progress)),
      empty_(assistant.engine().new_sequence()) {
  if (std::ssize(engine().model().layers()) < layers[value_slot] + 2)
    fail("a model needs at least three layers to be taught");
  if (engine().context() < longest_sequence) {
    fail("teaching needs a context of {} tokens, and this one holds {}", longest_sequence, engine().context());
  }
  for (const std::vector<Message>& messages : lesson_conversations()) add_contexts(messages, contexts_);
  add_contexts({{"system", "You assist the staff of a small office."},
                {"user", "Name a fruit."},
                {"assistant", "An apple is a fruit."}},
               test_contexts_);
  for (int slot = 0; slot < pocket_layers; ++slot) probes_[slot] = compile_probe(slot);
}

// A context leaves room for a question, its reply and a further turn.
void ModelRunner::add_contexts(const std::vector<Message>& messages, std::vector<PromptContext>& contexts) {
  constexpr size_t longest_system = 400;  // tokens
  for (size_t variant = 0; variant < format_.closings.size(); ++variant) {
    Tokens opening = format_.openings[variant];
    for (const Message& message : messages) {
      Tokens content = encode(message.content);
      if (message.role != "system") {
        opening =
            joined(joined(opening, content), message.role == "user" ? format_.after_question : format_.after_reply);
      } else if (format_.takes_system()) {
        content.resize(std::min(content.size(), longest_system));
        opening = joined(joined(format_.before_system[variant], content), format_.after_system);
      }
    }
    const bool is_read = !contexts.empty() && contexts.back().opening.tokens == opening;
    contexts.push_back({is_read ? CachedPrefix{opening, contexts.back().opening.state.fork()} : open(opening),
                        format_.closings[variant]});
  }
}

ModelRunner::Probe ModelRunner::compile_probe(int slot) {
  const Model& model = engine().model();
  Probe probe;
  Graph graph;
  if (slot == value_slot) probe.marks = graph.input(width_);
  LayerValues values{.out = model.embed(graph)};
  for (int layer = 0; layer <= layers_[slot]; ++layer) {
    values = model.run_layer(graph, values.out, layer,
                             {.added = layer == layers_[router_slot] ? probe.marks : std::nullopt});
  }
  probe.inputs = graph.result(graph.select(values.mlp_input));
  if (slot == value_slot) probe.residual = graph.result(graph.select(values.out));
  for (const Gate& gate : values.mlp_gates) probe.gates.push_back({graph.result(graph.select(gate.logits)), gate.gain});
  probe.program = engine().backend().compile(graph, {capacity_, capacity_});
  return probe;
}

uint64_t ModelRunner::variant() const {
  uint64_t sum = mix(layers_[router_slot], layers_[value_slot]);
  for (const PromptContext& context : contexts_)
    sum = hash(tokenizer().decode(joined(context.opening.tokens, context.closing.tokens)), sum);
  return sum;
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

Tokens ModelRunner::encode_raw(std::string_view user_text) const {
  const PromptPart part{std::string(user_text), true};
  return tokenizer().encode({&part, 1});
}

Tokens ModelRunner::encode_until(std::string_view message, size_t end) const {
  Tokens tokens = encode(message);
  size_t count = 0;
  for (size_t bytes = 0; count < tokens.size() && bytes < format_.lead.size() + end; ++count)
    bytes += tokenizer().bytes(tokens[count]).size();
  tokens.resize(count);
  return tokens;
}

// A model that is thinking learns to recall the fact there, and then to say it.
Tokens ModelRunner::encode_reply(const Closing& closing, std::string_view reply) const {
  std::vector<PromptPart> parts;
  if (closing.thinking) {
    parts = {{closing.start == ReplyParser::Start::thinking ? "" : "<think>\n"},
             {std::string(reply), true},
             {"\n</think>\n\n"}};
  }
  parts.push_back({(closing.thinking ? "" : format_.lead) + std::string(reply), true});
  return joined(tokenizer().encode(parts), format_.end_of_reply);
}

CachedPrefix ModelRunner::open(std::string_view raw) { return open(assistant_.raw_prompt(raw).tokens); }

CachedPrefix ModelRunner::open(Tokens tokens) {
  const Continuation whole{&empty_, tokens};
  return {std::move(tokens), std::move(advance({&whole, 1}).front())};
}

CachedPrefix ModelRunner::open(Tokens tokens, const std::array<std::vector<Mark>, pocket_layers>& marks) {
  const Model& model = engine().model();
  Graph graph;
  std::array<Value, pocket_layers> inputs;
  for (Value& input : inputs) input = graph.input(width_);
  Value x = model.embed(graph);
  for (int layer = 0; layer < std::ssize(model.layers()); ++layer) {
    const auto slot = std::ranges::find(layers_, layer) - layers_.begin();
    x = model.run_layer(graph, x, layer, {.added = slot < pocket_layers ? std::optional(inputs[slot]) : std::nullopt})
            .out;
  }
  const Value last = graph.result(graph.select(x));
  const auto rows = static_cast<int>(tokens.size());
  const std::unique_ptr<Program> program = engine().backend().compile(graph, {rows, 1});
  for (int slot = 0; slot < pocket_layers; ++slot) {
    std::vector<float> added(tokens.size() * width_);
    for (const Mark& mark : marks[slot])
      add_scaled(std::span(added).subspan(static_cast<size_t>(mark.row) * width_, width_), 1, mark.vector);
    program->write(inputs[slot], added);
  }
  Sequence state = empty_.fork();
  Batch batch;
  batch.spans.push_back(state.extend(rows));
  batch.tokens = tokens;
  batch.outputs = {rows - 1};
  program->submit(batch);
  program->read(last);
  tick();
  return {std::move(tokens), std::move(state)};
}

std::vector<Sequence> ModelRunner::advance(std::span<const Continuation> texts) {
  std::vector<Sequence> states;
  states.reserve(texts.size());
  Batch batch;
  const auto flush = [&] {
    if (!batch.spans.empty()) engine().run(batch);
    batch = {};
    tick();
  };
  for (const Continuation& next : texts) {
    Sequence& state = states.emplace_back(next.after->fork());
    for (std::span<const int32_t> left = next.tokens; !left.empty();) {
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

Sequence ModelRunner::state_for_routers(const Continuation& text) {
  Probe& probe = probes_[router_slot];
  Sequence state = text.after->fork();
  Batch batch;
  batch.spans.push_back(state.extend(static_cast<int>(text.tokens.size())));
  batch.tokens = text.tokens;
  batch.outputs = {0};
  probe.program->submit(batch);
  probe.program->read(probe.inputs);
  return state;
}

LayerRows ModelRunner::look(int slot, std::span<const Continuation> texts) {
  Probe& probe = probes_[slot];
  const int streams = engine().model().streams();
  LayerRows rows{{width_}, {streams * width_}, {streams}};
  size_t wanted = 0;
  for (const Continuation& text : texts) wanted += text.wanted.size();
  rows.inputs.values.reserve(wanted * rows.inputs.columns);
  if (probe.residual) rows.residual.values.reserve(wanted * rows.residual.columns);
  std::vector<float> marks;
  while (!texts.empty()) {
    Batch batch;
    std::vector<Sequence> states;
    states.reserve(max_spans);
    marks.clear();
    for (; !texts.empty() && states.size() < max_spans; texts = texts.subspan(1)) {
      const Continuation& next = texts.front();
      const auto first = static_cast<int>(batch.tokens.size());
      const auto count = static_cast<int>(next.tokens.size());
      if (count > capacity_) fail("a lesson's text has {} tokens, and {} is the most", count, capacity_);
      if (first + count > capacity_) break;
      batch.spans.push_back(states.emplace_back(next.after->fork()).peek(count));
      batch.tokens = joined(std::move(batch.tokens), next.tokens);
      for (const int row : next.wanted) batch.outputs.push_back(first + row);
      if (!probe.marks) continue;
      marks.resize(batch.tokens.size() * width_);
      for (const Mark& mark : next.marks) {
        add_scaled(std::span(marks).subspan(static_cast<size_t>(first + mark.row) * width_, width_), 1, mark.vector);
      }
    }
    if (batch.outputs.empty()) continue;
    if (probe.marks) probe.program->write(*probe.marks, marks);
    probe.program->submit(batch);
    rows.inputs.append(probe.program->read(probe.inputs));
    if (probe.residual) rows.residual.append(probe.program->read(*probe.residual));
    read_shares(probe, static_cast<int>(batch.outputs.size()), rows.shares);
    tick();
  }
  return rows;
}

void ModelRunner::read_shares(Probe& probe, int rows, Matrix& shares) {
  std::vector<float> all(static_cast<size_t>(rows) * shares.columns, 1);
  for (const Gate& gate : probe.gates) {
    const std::span<const float> logits = probe.program->read(gate.logits);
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
