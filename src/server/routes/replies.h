// The routes that generate: from a request of any API to the response.
#pragma once

#include "server/http/http.h"
#include "server/routes/reply_writer.h"
#include "server/worker/worker.h"

namespace silt {

// Safe to use from several threads.
class Replies {
 public:
  // `defaults` are what a request does not set.
  Replies(Assistant& assistant, Worker& worker, Metrics& metrics, std::string model, const GenerationOptions& defaults);

  HttpResponse generate(Api& api, const HttpRequest& request);
  HttpResponse count_tokens(Api& api, const HttpRequest& request);

 private:
  std::unique_ptr<ReplyWriter> read(Api& api, const HttpRequest& request, CompletionRequest& ask) const;
  ConversationPrompt make_prompt(CompletionRequest& ask) const;
  std::unique_ptr<TokenFilter> make_filter(const CompletionRequest& ask, const Prompt& prompt);

  Assistant& assistant_;
  Worker& worker_;
  Metrics& metrics_;
  ReplyWriter::Setting setting_;
  GenerationOptions defaults_;
  Prompter prompter_;
  std::once_flag tree_made_;
  std::optional<TokenTree> tree_;
};

}  // namespace silt
