// The routes that generate: from a request of any API to the response.
#pragma once

#include "generate/call_ban.h"
#include "server/http/http.h"
#include "server/routes/reply_writer.h"
#include "server/worker/worker.h"

namespace silt {

// Safe to use from several threads.
class Replies {
 public:
  // `defaults` are what a request does not set.
  Replies(Assistant& assistant, Worker& worker, Metrics& metrics, std::string model, const GenerationOptions& defaults,
          Note note);

  HttpResponse generate(Api& api, const HttpRequest& request);
  HttpResponse count_tokens(Api& api, const HttpRequest& request);
  HttpResponse tokenize(const HttpRequest& request);
  HttpResponse detokenize(const HttpRequest& request);

  HttpResponse find_response(const HttpRequest& request, const std::string& id);
  HttpResponse delete_response(const HttpRequest& request, const std::string& id);

 private:
  std::unique_ptr<ReplyWriter> read(Api& api, Fields& body, int key, CompletionRequest& ask);
  std::vector<ConversationPrompt> make_prompts(CompletionRequest& ask) const;
  void check_prompt(const Prompt& prompt) const;
  Constraint make_constraint(const CompletionRequest& ask, const Prompt& prompt);
  void log_once(const std::vector<std::string>& ignored);

  Assistant& assistant_;
  Worker& worker_;
  Metrics& metrics_;
  std::string model_;
  GenerationOptions defaults_;
  Prompter prompter_;
  std::once_flag tree_made_;
  std::optional<TokenTree> tree_;
  std::once_flag ban_made_;
  std::optional<CallBan> ban_;
  ResponseStore store_;
  Note note_;
  std::mutex log_mutex_;
  std::set<std::string> logged_;
};

}  // namespace silt
