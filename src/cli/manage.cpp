// `list`, `rm` and `ps`: the models that are installed, and those that a server has loaded.
#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "base/spelling.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/default_model.h"
#include "cli/progress_bar.h"
#include "formats/json_value.h"
#include "hub/http.h"
#include "hub/installed.h"
#include "learn/copies.h"
#include "pocket/names.h"
#include "pocket/relatives.h"

namespace silt {
namespace {

using TableRows = std::vector<std::vector<std::string>>;

void print_table(const TableRows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t at = 0; at < row.size(); ++at) widths[at] = std::max(widths[at], row[at].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t at = 0; at < row.size(); ++at) line += text("{:<{}}", row[at], widths[at] + 2);
    print(line.substr(0, line.find_last_not_of(' ') + 1) + "\n");
  }
}

std::string local_date(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return text("{}-{:02}-{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
}

// In its default pocket, with the waiting ones. Nothing for a model that silt cannot teach.
std::optional<int64_t> count_facts(const InstalledModel& installed) {
  bool has_opened = false;
  try {
    const ModelFile file = open_model_file(installed.path);
    const Model model(file, nullptr);
    has_opened = true;
    return may_have_facts(model) ? std::ssize(all_facts(default_pocket_path(model), model)) : 0;
  } catch (const Error& error) {
    if (has_opened) note(error.what());
    return std::nullopt;
  }
}

bool is_default_model(const InstalledModel& model) {
  const std::optional<std::string> chosen = default_model();
  const auto found = chosen ? find_installed(split_pocket_name(*chosen).model) : std::nullopt;
  return found && found->name == model.name;
}

InstalledModel model_to_remove(const std::string& name) {
  if (std::filesystem::exists(name)) fail("{} is a path, and rm removes only the models that `silt list` shows", name);
  if (split_pocket_name(name).pocket) fail("{0} is a pocket; this empties it: silt forget {0} --all", printable(name));
  const std::optional<InstalledModel> found = find_installed(name);
  if (!found) {
    std::vector<std::string> names;
    for (const InstalledModel& model : installed_models()) names.push_back(model.name);
    fail("{} is not among the models that `silt list` shows{}", printable(name), suggestion(name, names));
  }
  if (found->store != InstalledModel::Store::hub) remove_installed(*found);  // fails, and says whose it is
  return *found;
}

JsonValue ask_server(const PsOptions& server, const std::string& route) {
  constexpr size_t max_reply_bytes = 10'000'000;
  const bool is_ipv6 = server.host.find(':') != std::string::npos;
  const std::string address = text("http://{}:{}", is_ipv6 ? "[" + server.host + "]" : server.host, server.port);
  std::string body;
  const DownloadRequest request{.url = address + route,
                                .bearer_token = server.key.value_or(environment("SILT_API_KEY").value_or("")),
                                .without_proxy = true};
  const HttpResult result = http_get(request, [&](std::string_view piece) {
    body += piece;
    if (body.size() > max_reply_bytes) fail("{} is not a silt server", address);
  });
  if (result.status == 401) fail("the server at {} needs its key; give --api-key, or set SILT_API_KEY", address);
  if (result.status == 0) fail("no server answers at {}; start one with `silt serve`, or give --port", address);
  if (result.outcome != HttpResult::Outcome::done) fail("cannot ask {}: {}", request.url, result.problem);
  return JsonValue::parse(body, "the reply of " + request.url);
}

// The server gives UTC, and a time a century away for a model that it never unloads.
std::string time_until(std::string_view moment) {
  constexpr double year = 365 * 24 * 3600;
  std::tm parts{};
  if (strptime(std::string(moment).c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return "";
  const double seconds = std::difftime(timegm(&parts), std::time(nullptr));
  return seconds > year ? "never" : "in " + human_time(seconds);
}

}  // namespace

void list_command(bool json) {
  JsonValue list = JsonValue::array();
  TableRows rows{{"NAME", "SIZE", "FACTS", "MODIFIED", ""}};
  for (const InstalledModel& model : installed_models()) {
    const std::optional<int64_t> facts = count_facts(model);
    const bool is_ollamas = model.store == InstalledModel::Store::ollama;
    const bool is_default = is_default_model(model);
    list.append(JsonValue::object({{"name", model.name},
                                   {"path", model.path.string()},
                                   {"store", is_ollamas ? "ollama" : "hub"},
                                   {"bytes", static_cast<int64_t>(model.bytes)},
                                   {"modified", model.modified},
                                   {"facts", facts ? JsonValue(*facts) : JsonValue()},
                                   {"default", is_default}}));
    rows.push_back({printable(model.name), human_bytes(static_cast<double>(model.bytes)),
                    facts ? std::to_string(*facts) : "-", local_date(model.modified),
                    text("{}{}", is_ollamas ? "(Ollama's) " : "", is_default ? "(default)" : "")});
  }
  if (json) return print(JsonValue::object({{"models", list}}).dump() + "\n");
  rows.size() > 1 ? print_table(rows) : note("no model is installed; download one, as in: silt pull smollm2");
}

// All names are checked before anything goes.
void rm_command(const std::vector<std::string>& names, bool json) {
  std::map<std::string, std::pair<InstalledModel, std::vector<Path>>> chosen;
  for (const std::string& name : names) {
    const InstalledModel model = model_to_remove(name);
    chosen[model.name] = {model, secure_facts(model.path)};
  }
  JsonValue removed = JsonValue::array();
  for (const auto& [name, entry] : chosen) {
    const auto& [model, pockets] = entry;
    if (is_default_model(model)) note(text("{} is the default model, so its next use downloads it again", name));
    const uint64_t freed = remove_installed(model);
    JsonValue kept = JsonValue::array();
    for (const Path& pocket : pockets) kept.append(pocket.string());
    removed.append(
        JsonValue::object({{"name", name}, {"freed_bytes", static_cast<int64_t>(freed)}, {"pockets", kept}}));
    if (!json) print(text("removed {}, which frees {}\n", name, human_bytes(static_cast<double>(freed))));
    if (pockets.empty()) continue;
    note(text("its facts are kept, and return with it. To give them to another model: silt teach MODEL --from {}",
              pockets.front().string()));
  }
  if (json) print(JsonValue::object({{"removed", removed}}).dump() + "\n");
}

void ps_command(const PsOptions& server, bool json) {
  const JsonValue reply = ask_server(server, "/api/ps");
  if (!reply["models"].is(JsonValue::Kind::array)) fail("what answers on port {} is not a silt server", server.port);
  if (json) return print(reply.dump() + "\n");
  TableRows rows{{"NAME", "SIZE", "DEVICE", "CONTEXT", "UNLOADS"}};
  for (const JsonValue& model : reply["models"].items()) {
    rows.push_back({printable(model["name"].string()), human_bytes(model["size"].number()),
                    printable(model["device"].string()), text("{:.0f}", model["context_length"].number()),
                    time_until(model["expires_at"].string())});
  }
  rows.size() > 1 ? print_table(rows) : note("the server has no model loaded");
}

}  // namespace silt
