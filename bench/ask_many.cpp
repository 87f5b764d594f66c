// ask_many MODEL DEVICE POCKET: the measuring half of bench/learning.py. Reads a JSON object of `conversations` and
// `texts`, and prints the greedy reply to each conversation, and how many of the texts' tokens fire a neuron.
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "hub/hub.h"
#include "learn/common/model_runner.h"
#include "pocket/pocket_file.h"

namespace silt {
namespace {

using Json = nlohmann::json;

constexpr int reply_tokens = 32;

std::vector<std::string> answer(Assistant& assistant, ModelRunner& runner, const Json& conversations) {
  std::vector<std::string> replies(conversations.size());
  std::vector<Request> requests;
  for (const Json& conversation : conversations) {
    std::vector<Message> messages;
    for (const Json& message : conversation) messages.push_back({message.at("role"), message.at("content")});
    Request request = assistant.request(assistant.chat_prompt(messages, {.thinking = false}), {});
    request.sampling = {};
    request.max_tokens = reply_tokens;
    request.on_token = [&assistant, &reply = replies[requests.size()]](const Sampled& sampled) {
      reply += assistant.tokenizer().bytes(sampled.token);
      return true;
    };
    requests.push_back(std::move(request));
  }
  runner.generate(std::move(requests));
  return replies;
}

Json count_firing(ModelRunner& runner, const PocketContents& pocket, const Json& texts) {
  const Sequence empty = runner.engine().new_sequence();
  std::vector<Passage> passages;
  for (const Json& words : texts) {
    Tokens tokens = runner.encode(words.get<std::string>());
    tokens.resize(std::min<size_t>(tokens.size(), ModelRunner::longest_passage));
    passages.push_back({&empty, std::move(tokens)});
  }
  const Matrix inputs = runner.look(passages).inputs;
  std::vector<int> fired(inputs.rows());
  runner.in_parallel(inputs.rows(), [&](int row) {
    fired[row] = std::ranges::any_of(pocket.subjects, [&](const auto& entry) {
      return dot(std::span(entry.second.gate).first(pocket.width), inputs.row(row)) > 0;
    });
  });
  return {{"tokens", fired.size()}, {"fired", std::ranges::count(fired, 1)}};
}

void run(const std::string& model, const std::string& device, const Path& pocket_path) {
  const Json wanted = Json::parse(std::cin);
  Assistant assistant(open_model_file(locate_model(model, [](auto...) {})), {device}, {}, [](const std::string&) {});
  const PocketContents pocket = read_pocket(pocket_path, assistant.engine().model());
  publish_pocket(assistant.engine(), pocket);
  ModelRunner runner(assistant, pocket.layer, 0, [](auto...) {});
  Json results = count_firing(runner, pocket, wanted.at("texts"));
  results["replies"] = answer(assistant, runner, wanted.at("conversations"));
  std::cout << results.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace
}  // namespace silt

int main(int count, char** words) {
  try {
    if (count != 4) throw std::runtime_error("usage: ask_many MODEL DEVICE POCKET");
    silt::run(words[1], words[2], words[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
