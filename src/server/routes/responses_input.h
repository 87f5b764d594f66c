// The tools and the input items of OpenAI's Responses API.
#pragma once

#include "server/routes/completion_request.h"
#include "server/routes/image_reader.h"
#include "server/routes/response_store.h"

namespace silt {

// A tool as its client knows it. The model sees a flat list of functions.
struct ClientTool {
  std::string name;
  std::string space;       // its namespace, if any
  bool is_custom = false;  // it takes one text, which the model writes as the argument `input`
};

using ClientTools = std::map<std::string, ClientTool, std::less<>>;  // by the name that the model sees

// With the choice among them.
ClientTools read_response_tools(Fields& body, CompletionRequest& ask);

// Appends the messages, those of `previous_response_id` first. Returns the request's own items, with what each
// reference stands for in its place.
JsonValue read_response_input(Fields& body, const ClientTools& tools, ResponseStore& store, int key, ImageReader images,
                              std::vector<Message>& messages);

}  // namespace silt
