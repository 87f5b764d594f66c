#include "server/http/http.h"

#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include "text/characters.h"

namespace silt {
namespace {

// The library's pool can leave a connection waiting behind a stream while it could start a thread.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    threads_.remove_if([](const Thread& each) { return each.ended.load(); });
    if (std::ssize(threads_) == HttpServer::max_connections) return false;
    Thread& added = threads_.emplace_back();
    added.thread = std::jthread([&added, serve = std::move(serve)] {
      serve();
      added.ended = true;
    });
    return true;
  }

  void shutdown() override { threads_.clear(); }

 private:
  struct Thread {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  std::list<Thread> threads_;
};

// What lasts from a request's headers to the end of its response.
struct Exchange {
  socket_t socket;
  HttpRequest request;
  HttpResponse response;
};
thread_local Exchange* current = nullptr;

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
  std::string body;
  bool too_large = request.get_header_value_u64("Content-Length") > HttpServer::largest_body;
  const bool whole = !too_large && reader([&](const char* data, size_t size) {
    too_large = body.size() + size > HttpServer::largest_body;
    if (!too_large) body.append(data, size);
    return !too_large;
  });
  if (too_large) throw HttpError(413, "the body is larger than " + human_bytes(HttpServer::largest_body));
  if (whole) return body;
  shutdown(current->socket, SHUT_RD);  // or the library would wait for the rest once more
  throw HttpError(400, "the body is cut off, encoded in an unknown way, or came too slowly");
}

}  // namespace

class HttpServer::Library final : public httplib::Server {
 public:
  Library() {
    new_task_queue = [] { return new ThreadPerConnection; };
    set_tcp_nodelay(true);
    set_write_timeout(seconds_of_silence);
    set_keep_alive_timeout(seconds_of_silence);
    // The library's own choice would let a second server share the port unnoticed.
    set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });

    const Handler plain = [this](const httplib::Request& from, httplib::Response& to) {
      respond(from, to, [] { return std::string(); });
    };
    const HandlerWithContentReader with_body = [this](const httplib::Request& from, httplib::Response& to,
                                                      const httplib::ContentReader& reader) {
      respond(from, to, [&] { return read_body(from, reader); });
    };
    Get("/", plain).Options("/", plain).Delete("/", plain);
    Post("/", with_body).Put("/", with_body).Patch("/", with_body).Delete("/", with_body);
  }

  std::function<HttpResponse(const HttpRequest&)> handler;
  int port = 0;
  std::jthread listener;

 private:
  // Routing, forms and ranges are kept from the library.
  static void take_head(httplib::Request& from) {
    current->request.method = from.method;
    current->request.path = std::exchange(from.path, "/");
    for (const auto& [name, value] : from.headers) current->request.headers[ascii_lower(name)] = value;
    from.headers.erase("Content-Type");
    from.ranges.clear();
  }

  void respond(const httplib::Request& from, httplib::Response& to, std::function<std::string()> body) const {
    current->request.read_body = std::move(body);
    current->request.is_connected = [closed = from.is_connection_closed] { return !closed(); };
    HttpResponse& response = current->response = handler(current->request);
    to.status = response.status;
    for (const auto& [name, value] : response.headers) to.set_header(name, value);
    if (!response.stream) return to.set_content(std::move(response.body), response.content_type);
    to.set_chunked_content_provider(response.content_type, [&response](size_t, httplib::DataSink& sink) {
      response.stream([&](std::string_view bytes) { return bytes.empty() || sink.write(bytes.data(), bytes.size()); });
      sink.done();
      return true;
    });
  }

  // As the library's, but a request has a deadline, and the connection ends after an error as the reply says.
  bool process_and_close_socket(socket_t socket) override {
    bool closed = false;
    while (!closed && httplib::detail::keep_alive(svr_sock_, socket, seconds_of_silence)) {
      httplib::detail::SocketStream stream(socket, seconds_of_silence, 0, seconds_of_silence, 0,
                                           1000 * seconds_to_arrive, std::chrono::steady_clock::now());
      Exchange exchange{.socket = socket, .response = {.status = 400}};
      current = &exchange;
      const bool sent = process_request(stream, "", 0, "", 0, false, closed, take_head);
      closed = closed || !sent || exchange.response.status >= 400;
      if (exchange.response.on_sent) exchange.response.on_sent();
    }
    httplib::detail::shutdown_socket(socket);
    httplib::detail::close_socket(socket);
    return true;
  }
};

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpServer::HttpServer(const std::string& host, int port) : library_(std::make_unique<Library>()) {
  errno = 0;
  library_->port = port == 0 ? library_->bind_to_any_port(host) : library_->bind_to_port(host, port) ? port : -1;
  if (library_->port >= 0) return;
  const std::string reason = errno == 0 ? "the host is unknown" : std::generic_category().message(errno);
  fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port, reason);
}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return library_->port; }

void HttpServer::start(std::function<HttpResponse(const HttpRequest&)> handler) {
  library_->handler = std::move(handler);
  library_->listener = std::jthread([this] { library_->listen_after_bind(); });
  library_->wait_until_ready();
}

void HttpServer::stop() {
  if (!library_->listener.joinable()) return;
  library_->stop();
  library_->listener.join();
}

}  // namespace silt
