// `silt serve`: starts the server, and drains it on a signal.
#include <algorithm>
#include <csignal>
#include <thread>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "pocket/names.h"
#include "server/server.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t largest_key_file = 1'000'000;
constexpr auto time_to_drain = std::chrono::seconds(60);

std::atomic<int> signals_received = 0;

// KEY for the default pocket, KEY * for an owner, or KEY @NAME with as many names as it has pockets.
Access::Key parse_key(std::string_view line, bool may_teach) {
  const auto take_word = [&] {
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    line = trim(line.substr(word.size()));
    return word;
  };
  Access::Key key{std::string(take_word()), {.may_teach = may_teach}};
  if (key.secret.empty() ||
      !std::ranges::all_of(key.secret, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail("a key must be one word of printable ASCII characters");
  }
  key.rights.is_owner = line == "*";
  while (!key.rights.is_owner && !line.empty()) {
    const auto [before, name] = split_pocket_name(take_word());
    if (!name || !before.empty()) {
      fail("a key must be one word, which * or @NAME may follow; a pocket's name has {}", pocket_name_rule);
    }
    if (!key.rights.is_bound_to(*name)) key.rights.pockets.push_back(*name);
  }
  return key;
}

std::vector<Access::Key> read_keys(const ServeOptions& options) {
  std::vector<Access::Key> keys;
  std::map<std::string, Rights> known;
  const auto add = [&](Access::Key key) {
    const auto [found, is_new] = known.emplace(key.secret, key.rights);
    if (found->second.pockets != key.rights.pockets) fail("a key is given twice, with different pockets");
    keys.push_back(std::move(key));
  };
  for (const std::string& given : options.keys) {
    if (given.find_first_of(" \t") != std::string::npos) fail("a key must be one word of printable ASCII characters");
    add(parse_key(keys.empty() && !given.empty() ? given + " *" : given, options.slide));
  }
  if (options.key_file) {
    const std::string content = read_file(*options.key_file, largest_key_file);
    std::string_view rest = content;
    if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
    while (!rest.empty()) {
      const std::string_view line = trim(take_line(rest));
      if (!line.empty() && !line.starts_with('#')) add(parse_key(line, options.slide));
    }
    if (keys.size() == options.keys.size()) fail("{} holds no key; write one on each line", *options.key_file);
  }
  return keys;
}

// Without keys anyone may chat, and the owner gets a key of this run's own to teach with, as Jupyter's does.
Access make_access(const ModelOptions& model, const ServeOptions& options) {
  Access access{.keys = read_keys(options), .hosts = options.allowed_hosts, .origins = options.allowed_origins};
  access.hosts.push_back(options.host);
  access.admits_guests = access.keys.empty();
  access.is_local = options.host.starts_with("127.") || options.host == "localhost" || options.host == "::1";
  if (!access.admits_guests) return access;
  if (!access.is_local) note("anyone who can reach this port can use the model; give --api-key-file to ask for a key");
  access.keys.push_back({random_id(random_id("")), {.is_owner = true, .may_teach = !model.no_pocket}});
  return access;
}

std::optional<size_t> in_bytes(std::optional<double> megabytes) {
  return megabytes ? std::optional(static_cast<size_t>(*megabytes * 1e6)) : std::nullopt;
}

ModelSettings make_model_settings(const ModelOptions& model, const ServeOptions& options) {
  const std::optional<KeepAlive> keep_alive = parse_keep_alive(options.keep_alive);
  if (!keep_alive) fail("--keep-alive must be seconds or a duration such as 5m, not {}", options.keep_alive);
  ModelSettings settings{.placement = model.placement,
                         .quantize = model.quantize,
                         .chat_template = given_template(model),
                         .slots = options.parallel,
                         .queue = options.queue,
                         .cache_bytes = in_bytes(options.cache_megabytes),
                         .pocket_bytes = in_bytes(options.pocket_megabytes),
                         .max_loaded = options.max_models,
                         .keep_alive = *keep_alive};
  if (model.no_pocket) return settings;
  settings.default_pocket = [model](const Model& loaded, const std::string& name) {
    ModelOptions own = model;
    if (own.name.empty()) own.name = name;
    return *pocket_to_follow(loaded, own);
  };
  return settings;
}

// The name of a hub model, or of the file or folder.
std::string model_name(const std::string& given) {
  if (!std::filesystem::exists(given)) return given;
  const Path path = std::filesystem::absolute(given).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

InstalledModel find_given(const ModelOptions& model, const ServeOptions& options) {
  const ModelFile file = open_model(model);
  const Path& path = file.path;
  std::optional<InstalledModel> found = find_installed(model.name);  // which has what a Modelfile says
  if (!found || found->path != path) found = describe_files("", path, InstalledModel::Store::given);
  if (model.projector) found->projector = *model.projector;
  found->draft = file.draft ? std::optional(file.draft->path) : std::nullopt;
  found->name = options.alias.value_or(model_name(model.name));
  found->store = InstalledModel::Store::given;
  return *found;
}

// A second signal ends the waiting.
void drain_on_signal(const std::stop_token& stop, ModelPool& pool) {
  for (int handled = 0; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (signals_received == handled) continue;
    handled = signals_received;
    pool.close(handled == 1 ? time_to_drain : std::chrono::seconds(0));
    if (handled == 1) note("finishing the running requests; a second signal ends them");
  }
}

}  // namespace

void serve_command(const ModelOptions& model, const ServeOptions& options) {
  ServerSettings settings{.models = make_model_settings(model, options),
                          .access = make_access(model, options),
                          .defaults = {.thinking = {options.thinking_budget, options.break_loops}}};
  const std::string owner_key = settings.access.admits_guests ? settings.access.keys.front().secret : "";
  HttpServer http(options.host, options.port);  // a port that is taken should not cost the loading of a model
  if (!model.name.empty()) settings.model = find_given(model, options);
  Server server(std::move(settings), note);

  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int) { ++signals_received; });
  const std::jthread drainer(drain_on_signal, std::ref(server.pool()));
  http.start([&](const HttpRequest& request) { return server.respond(request); });
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  const std::string address = text("http://{}:{}", is_ipv6 ? "[" + options.host + "]" : options.host, http.port());
  if (!owner_key.empty()) note(text("the page, with the owner's key: {}/#key={}", address, owner_key));
  note("listening on " + address);
  server.pool().run();
  http.stop();
}

}  // namespace silt
