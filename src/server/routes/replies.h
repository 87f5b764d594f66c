// The routes that generate: from a request of any API to the response.
#pragma once

#include "server/models/models.h"
#include "server/routes/reply_writer.h"

namespace silt {

JsonValue read_json_body(const HttpRequest& request);

// Safe to use from several threads.
class Replies {
 public:
  // `defaults` are what a request does not set.
  Replies(Models& models, Metrics& metrics, GenerationOptions defaults, Note note)
      : models_(models), metrics_(metrics), defaults_(std::move(defaults)), note_(std::move(note)) {}

  HttpResponse generate(Api& api, const HttpRequest& request);
  HttpResponse generate_as_ollama(Api& api, const HttpRequest& request);  // without a prompt, it loads or unloads
  HttpResponse count_tokens(Api& api, const HttpRequest& request);
  HttpResponse tokenize(const HttpRequest& request);
  HttpResponse detokenize(const HttpRequest& request);

  CompletionRequest read_chat(const ChatTarget& target, const HttpRequest& request, const JsonValue& json);

  HttpResponse find_response(const HttpRequest& request, const std::string& id);
  HttpResponse delete_response(const HttpRequest& request, const std::string& id);

 private:
  HttpResponse generate(Api& api, const HttpRequest& request, const JsonValue& json);
  ReplyWriter::Setting setting_for(const ChatTarget& target, const HttpRequest& request);
  std::unique_ptr<ReplyWriter> read(Api& api, Fields& body, ChatModel& model, const ReplyWriter::Setting& setting,
                                    CompletionRequest& ask) const;
  void log_once(const std::vector<std::string>& ignored);

  Models& models_;
  Metrics& metrics_;
  GenerationOptions defaults_;
  ResponseStore store_;
  Note note_;
  std::mutex log_mutex_;
  std::set<std::string> logged_;
};

}  // namespace silt
