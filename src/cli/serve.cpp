// `silt serve`: starts the server, and drains it on a signal.
#include <algorithm>
#include <csignal>
#include <thread>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "server/server.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t largest_key_file = 1'000'000;
constexpr auto time_to_drain = std::chrono::seconds(60);

std::atomic<int> signals_received = 0;

std::vector<std::string> read_keys(const ServeOptions& options) {
  std::vector<std::string> keys = options.keys;
  if (options.key_file) {
    const std::string content = read_file(*options.key_file, largest_key_file);
    std::string_view rest = content;
    if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
    while (!rest.empty()) {
      const std::string_view line = trim(take_line(rest));
      if (!line.empty()) keys.emplace_back(line);
    }
    if (keys.size() == options.keys.size()) fail("{} holds no key; write one on each line", *options.key_file);
  }
  for (const std::string& key : keys) {
    if (key.empty() || !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
      fail("a key must be one word of printable ASCII characters");
    }
  }
  return keys;
}

// The name of a hub model, or of the file or folder.
std::string model_name(const std::string& given) {
  if (!std::filesystem::exists(given)) return given;
  const Path path = std::filesystem::absolute(given).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

// A second signal ends the waiting.
void drain_on_signal(const std::stop_token& stop, Worker& worker) {
  for (int handled = 0; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (signals_received == handled) continue;
    handled = signals_received;
    worker.close(handled == 1 ? time_to_drain : std::chrono::seconds(0));
    if (handled == 1) note("finishing the running requests; a second signal ends them");
  }
}

}  // namespace

void serve_command(const ModelOptions& model, const ServeOptions& options) {
  ServerSettings settings{.model = options.alias.value_or(model_name(model.name)),
                          .access = {read_keys(options), options.allowed_hosts, options.allowed_origins},
                          .defaults = {.thinking = {options.thinking_budget, options.break_loops}},
                          .teaching = options.slide,
                          .threads = model.placement.threads};
  const bool is_open = settings.access.keys.empty() && !options.host.starts_with("127.") &&
                       options.host != "localhost" && options.host != "::1";
  if (is_open) note("anyone who can reach this port can use the model; give --api-key-file to ask for a key");
  settings.access.hosts.push_back(options.host);

  HttpServer http(options.host, options.port);  // a port that is taken should not cost the loading of a model
  const std::unique_ptr<Assistant> assistant = load_untaught_assistant(model);
  Engine& engine = assistant->engine();
  settings.pocket = pocket_to_follow(engine.model(), model);
  const size_t cache_bytes =
      options.cache_megabytes ? static_cast<size_t>(*options.cache_megabytes * 1e6) : engine.budget().prompt_cache;
  settings.capacities = {options.parallel, options.queue, cache_bytes};
  Server server(*assistant, std::move(settings), note);

  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int) { ++signals_received; });
  const std::jthread drainer(drain_on_signal, std::ref(server.worker()));
  http.start([&](const HttpRequest& request) { return server.respond(request); });
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  note(text("listening on http://{}:{}", is_ipv6 ? "[" + options.host + "]" : options.host, http.port()));
  server.worker().run();
  http.stop();
}

}  // namespace silt
