#include "server/routes/responses_input.h"

#include <algorithm>

#include "server/http/http.h"
#include "server/routes/content.h"

namespace silt {
namespace {

using Json = JsonValue;

struct ListedTool {
  Fields fields;
  std::string space;
  std::string preface;  // of its description
};

std::vector<ListedTool> flatten_tools(Fields& body) {
  std::vector<ListedTool> listed;
  for (Fields& tool : body.objects("tools")) {
    if (tool.required_string("type") != "namespace") {
      listed.push_back({tool});
      continue;
    }
    const std::string space = tool.required_string("name");
    std::string about = tool.string("description");
    for (Fields& member : tool.objects("tools")) {
      listed.push_back({member, space, text("({}{}{}) ", space, about.empty() ? "" : ": ", about)});
      about.clear();
    }
  }
  return listed;
}

Json custom_parameters(const Json& format) {
  std::string about = "The whole input, as plain text";
  if (format["type"] == "grammar") {
    about += text(", in this {} grammar:\n{}", format["syntax"].string(), format["definition"].string());
  }
  const Json input = Json::object({{"type", "string"}, {"description", about}});
  return Json::object(
      {{"type", "object"}, {"properties", Json::object({{"input", input}})}, {"required", Json::array({"input"})}});
}

std::string name_for_model(const ClientTools& tools, const std::string& space, const std::string& name) {
  const std::string qualified = space + "." + name;
  const auto found = tools.find(qualified);
  return found != tools.end() && found->second.space == space ? qualified : name;
}

// Reasoning, text and calls are separate items here, but one message to a template.
Message& assistant_turn(std::vector<Message>& messages, bool is_reasoning) {
  const bool open = !messages.empty() && messages.back().role == "assistant" &&
                    (!is_reasoning || (messages.back().content.empty() && messages.back().tool_calls.empty()));
  return open ? messages.back() : messages.emplace_back(Message{"assistant"});
}

void read_item(Fields& item, Images images, const ClientTools& tools, std::vector<Message>& messages) {
  const std::string type = item.string("type");
  if (type == "reasoning") {
    const std::string content = read_content(item, "content");
    assistant_turn(messages, true).reasoning += content.empty() ? read_content(item, "summary") : content;
  } else if (type == "function_call" || type == "custom_tool_call") {
    const std::string arguments = type == "function_call" ? read_arguments(item, "arguments")
                                                          : Json::object({{"input", item.any("input")}}).dump();
    assistant_turn(messages, false)
        .tool_calls.push_back(
            {item.string("call_id"), name_for_model(tools, item.string("namespace"), item.string("name")), arguments});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = "tool", .tool_call_id = item.string("call_id")});
    append_content(messages.back(), item, "output", images);
  } else if (type.empty() || type == "message") {
    const std::string role = item.required_word("role", {"system", "developer", "user", "assistant"});
    Message& message = role == "assistant" ? assistant_turn(messages, false) : messages.emplace_back(Message{role});
    append_content(message, item, "content", images);
  } else {  // the work of a hosted tool, a summary that another server encrypted, or an item that is no longer stored
    messages.push_back({"system", note_on_missing(text("An item of the type '{}'", printable(type)))});
  }
}

}  // namespace

// A tool in a namespace keeps its own name unless another has it too.
ClientTools read_response_tools(Fields& body, CompletionRequest& ask) {
  std::vector<ListedTool> listed = flatten_tools(body);
  std::map<std::string_view, int> uses;
  for (const ListedTool& tool : listed) ++uses[tool.fields.whole()["name"].string()];
  ClientTools tools;
  for (auto& [fields, space, preface] : listed) {
    const std::string type = fields.required_string("type");
    if (type != "function" && type != "custom") {
      fields.note_ignored("the tool type " + printable(type));
      continue;
    }
    Fields given = fields.whole().find("function") ? fields.object("function") : fields;
    const ClientTool tool{given.required_string("name"), space, type == "custom"};
    const std::string name = space.empty() || uses[tool.name] == 1 ? tool.name : text("{}.{}", space, tool.name);
    Json function = given.whole();
    function.set("name", name);
    if (!preface.empty()) function.set("description", preface + given.string("description"));
    if (tool.is_custom) function.set("parameters", custom_parameters(given.any("format")));
    read_tool(given.alias(function), "parameters", ask);
    tools[name] = tool;
  }
  read_tool_choice(body, ask);
  const std::string space(body.whole()["tool_choice"]["namespace"].string());
  if (!space.empty()) ask.only_tool = name_for_model(tools, space, ask.only_tool);
  return tools;
}

Json read_response_input(Fields& body, const ClientTools& tools, ResponseStore& store, int key, ImageReader images,
                         std::vector<Message>& messages) {
  std::vector<Json> items;
  if (const std::string previous = body.string("previous_response_id"); !previous.empty()) {
    std::optional<std::vector<Json>> earlier = store.conversation(key, previous);
    if (!earlier) {
      throw HttpError(400,
                      text("'previous_response_id': previous response with id '{}' not found; send the whole "
                           "conversation as input",
                           printable(previous)),
                      "previous_response_not_found");
    }
    items = std::move(*earlier);
  }
  const auto stored = std::ssize(items);
  if (body.any("input").is(Json::Kind::array)) {
    for (Fields& item : body.objects("input")) {
      const std::string type = item.string("type");
      const bool is_reference = type == "item_reference" || (type.empty() && item.any("role").is_null());
      const Json gone = Json::object({{"type", "item_reference"}});
      items.push_back(is_reference ? store.find_item(key, item.required_string("id")).value_or(gone) : item.whole());
    }
  } else if (stored == 0 || !body.any("input").is_null()) {
    items.push_back(Json::object({{"role", "user"}, {"content", body.required_string("input")}}));
  }
  std::vector<Fields> fields;
  fields.reserve(items.size());
  for (const Json& item : items) fields.push_back(body.child(item, text("input[{}]", std::ssize(fields) - stored)));
  for (size_t index = 0; index < fields.size(); ++index)
    read_item(fields[index], images_in(fields, index, images), tools, messages);
  items.erase(items.begin(), items.begin() + stored);
  return Json::array(std::move(items));
}

}  // namespace silt
