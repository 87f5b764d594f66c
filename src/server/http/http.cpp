// A thread for each connection, which sleeps in poll() while it has nothing to do. Boost.Beast reads and writes HTTP.
#include "server/http/http.h"

#include <poll.h>
#include <sys/resource.h>

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/connect_pair.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <charconv>
#include <csignal>
#include <list>
#include <thread>

#include "text/characters.h"

namespace silt {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;
using Handler = std::function<HttpResponse(const HttpRequest&)>;
using Parser = http::request_parser<http::string_body>;

constexpr auto longest_silence = std::chrono::seconds(HttpServer::seconds_of_silence);
constexpr size_t read_bytes = 65536;
constexpr int max_refusals = 64;  // connections over the limit that are being told so
constexpr int other_files = 64;   // that the rest of the program may have open

// Returns whether the socket became ready in time, and before `stop` became readable. That may be -1 for never.
bool wait_for(int socket, short event, int stop, std::optional<Clock::time_point> deadline) {
  std::array<pollfd, 2> watched{{{socket, event, 0}, {stop, POLLIN, 0}}};
  while (true) {
    const auto left = deadline ? std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now()).count() : -1;
    if (deadline && left <= 0) return false;
    if (poll(watched.data(), watched.size(), static_cast<int>(left)) >= 0 || errno != EINTR) {
      return watched[0].revents != 0 && watched[1].revents == 0;
    }
  }
}

// A socket as Beast's synchronous stream, with the timeouts that Asio has only for asynchronous calls.
class TimedStream {
 public:
  TimedStream(tcp::socket socket, int stop) : socket_(std::move(socket)), stop_(stop) {
    socket_.non_blocking(true);
    socket_.set_option(tcp::no_delay(true));
  }

  void limit_reading(std::chrono::seconds time) { deadline_ = Clock::now() + time; }
  bool wait_for_bytes() { return wait_for(socket_.native_handle(), POLLIN, stop_, Clock::now() + longest_silence); }

  size_t read_some(const auto& buffers, ErrorCode& error) {
    while (wait_for(socket_.native_handle(), POLLIN, stop_, std::min(deadline_, Clock::now() + longest_silence))) {
      const size_t count = socket_.read_some(buffers, error);
      if (error != asio::error::would_block) return count;
    }
    error = asio::error::timed_out;
    return 0;
  }

  size_t write_some(const auto& buffers, ErrorCode& error) {
    do {
      const size_t count = socket_.write_some(buffers, error);
      if (error != asio::error::would_block) return count;
    } while (wait_for(socket_.native_handle(), POLLOUT, -1, Clock::now() + longest_silence));
    error = asio::error::timed_out;
    return 0;
  }

  // Beast's concepts ask for these, and never call them.
  size_t read_some(const auto& buffers);
  size_t write_some(const auto& buffers);

  bool is_connected() {
    char byte = 0;
    ErrorCode error;
    socket_.receive(asio::buffer(&byte, 1), tcp::socket::message_peek, error);
    return !error || error == asio::error::would_block;
  }

  // Lingering close: closing with bytes unread would reset the connection, and the client could lose the response.
  void linger() {
    ErrorCode error;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    limit_reading(longest_silence);
    std::vector<char> ignored(read_bytes);
    while (!error) read_some(asio::buffer(ignored), error);
  }

 private:
  tcp::socket socket_;
  int stop_;
  Clock::time_point deadline_;
};

std::string percent_decode(std::string_view target) {
  std::string path;
  for (size_t at = 0; at < target.size(); ++at) {
    const std::string digits(target.substr(at + 1, 2));
    uint8_t byte = 0;
    const bool is_escape = target[at] == '%' && digits.size() == 2 &&
                           std::from_chars(digits.data(), digits.data() + 2, byte, 16).ptr == digits.data() + 2;
    path += is_escape ? static_cast<char>(byte) : target[at];
    if (is_escape) at += 2;
  }
  return path;
}

std::map<std::string, std::string> decode_query(std::string_view target) {
  std::map<std::string, std::string> query;
  for (size_t start = target.find('?'); start != std::string_view::npos;) {
    const size_t end = target.find('&', ++start);
    std::string pair(target.substr(start, end - start));
    std::ranges::replace(pair, '+', ' ');
    const size_t equals = std::min(pair.find('='), pair.size());
    query[percent_decode(pair.substr(0, equals))] = percent_decode(pair.substr(std::min(equals + 1, pair.size())));
    start = end;
  }
  return query;
}

// For what never reaches the handler, in the form of its errors. The texts need no escaping.
HttpResponse refusal(int status, std::string_view message) {
  const std::string_view type = status == 503 ? "overloaded_error" : "invalid_request_error";
  HttpResponse response{
      .status = status,
      .body = text(R"({{"type":"error","error":{{"message":"{}","type":"{}","code":null}}}})", message, type)};
  if (status == 503) response.headers["Retry-After"] = "1";
  return response;
}

class HttpConnection {
 public:
  HttpConnection(tcp::socket socket, int stop) : stream_(std::move(socket), stop) {}

  void serve(const Handler& handler) {
    while ((buffer_.size() > 0 || stream_.wait_for_bytes()) && exchange(handler)) {
    }
  }

  void refuse(int status, std::string_view message, bool may_wait = true) {
    if (write(refusal(status, message), {}) && may_wait) stream_.linger();
  }

 private:
  struct Framing {
    bool keep_alive = false;
    bool chunked = true;  // for a stream; otherwise the connection's end is the body's
    bool head_only = false;
  };

  // Returns whether another request may follow.
  bool exchange(const Handler& handler) {
    stream_.limit_reading(std::chrono::seconds(HttpServer::seconds_to_arrive));
    Parser parser;
    if (!read_head(parser)) return false;
    const auto& head = parser.get();
    HttpRequest request{.method = std::string(head.method_string()),
                        .path = percent_decode(head.target().substr(0, head.target().find('?'))),
                        .query = decode_query(head.target()),
                        .read_body = [&] { return read_body(parser); },
                        .is_connected = [this] { return stream_.is_connected(); }};
    for (const auto& field : head) request.headers[ascii_lower(field.name_string())] = field.value();

    const HttpResponse response = handler(request);
    const bool is_current = head.version() >= 11;
    const Framing framing{.keep_alive = is_current && parser.is_done() && head.keep_alive(),
                          .chunked = is_current,
                          .head_only = head.method() == http::verb::head};
    const bool sent = write(response, framing);
    if (response.on_sent) response.on_sent();
    if (sent && !framing.keep_alive) stream_.linger();
    return sent && framing.keep_alive;
  }

  bool read_head(Parser& parser) {
    parser.header_limit(HttpServer::largest_head);
    parser.body_limit(std::numeric_limits<uint64_t>::max());  // read_body() has the limit
    ErrorCode error;
    http::read_header(stream_, buffer_, parser, error);
    if (error == http::error::end_of_stream) return false;
    const auto& head = parser.get();
    const size_t codings = head.count(http::field::transfer_encoding);
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      refuse(431, "the headers are larger than " + human_bytes(HttpServer::largest_head));
    } else if (error || head.method() == http::verb::unknown) {
      refuse(400, "the request is not HTTP/1, is cut off, or came too slowly");
    } else if (codings > 1 || (codings == 1 && ascii_lower(head[http::field::transfer_encoding]) != "chunked")) {
      refuse(400, "the only Transfer-Encoding is chunked");  // where the body ends would be unknown
    } else {
      return true;
    }
    return false;
  }

  std::string read_body(Parser& parser) {
    const auto& head = parser.get();
    const std::string coding = ascii_lower(head[http::field::content_encoding]);
    if (!coding.empty() && coding != "identity") throw HttpError(400, "the body must not be compressed");
    ErrorCode error;
    if (parser.is_done()) return std::move(parser.get().body());
    if (parser.content_length().value_or(0) > HttpServer::largest_body) error = http::error::body_limit;
    if (!error && head.version() >= 11 && ascii_lower(head[http::field::expect]) == "100-continue") {
      asio::write(stream_, asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), error);
    }
    parser.body_limit(HttpServer::largest_body);
    buffer_.reserve(read_bytes);  // Beast reads no more at a time than there is room for
    if (!error) http::read(stream_, buffer_, parser, error);
    if (error == http::error::body_limit) {
      throw HttpError(413, "the body is larger than " + human_bytes(HttpServer::largest_body));
    }
    if (error) throw HttpError(400, "the body is cut off, encoded in an unknown way, or came too slowly");
    return std::move(parser.get().body());
  }

  // Returns whether the client took all of it.
  bool write(const HttpResponse& response, Framing framing) {
    http::response<http::empty_body> head;
    head.result(response.status);
    for (const auto& [name, value] : response.headers) head.set(name, value);
    head.set(http::field::content_type, response.content_type);
    head.keep_alive(framing.keep_alive);
    if (framing.keep_alive) head.set(http::field::keep_alive, text("timeout={}", HttpServer::seconds_of_silence));
    response.stream ? head.chunked(framing.chunked) : head.content_length(response.body.size());

    ErrorCode error;
    http::response_serializer<http::empty_body> serializer(head);
    http::write_header(stream_, serializer, error);
    const auto send = [&](const auto& buffers) {
      if (!error && !framing.head_only) asio::write(stream_, buffers, error);
      return !error;
    };
    if (!response.stream) return send(asio::buffer(response.body));
    response.stream([&](std::string_view bytes) {
      if (bytes.empty()) return !error;  // an empty chunk would end the body
      return framing.chunked ? send(http::make_chunk(asio::buffer(bytes))) : send(asio::buffer(bytes));
    });
    return framing.chunked ? send(http::make_chunk_last()) : !error;
  }

  TimedStream stream_;
  boost::beast::flat_buffer buffer_{HttpServer::largest_head + read_bytes};
};

// Raises the limit on open files, which is often 1,024 or 256. Returns how many connections it allows.
int allow_connections() {
  constexpr rlim_t wanted = HttpServer::max_connections + max_refusals + other_files;
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted) return HttpServer::max_connections;
  if (const rlimit raised{std::min(wanted, files.rlim_max), files.rlim_max}; setrlimit(RLIMIT_NOFILE, &raised) == 0) {
    files = raised;
  }
  return std::max(1, static_cast<int>(files.rlim_cur) - max_refusals - other_files);
}

}  // namespace

class HttpServer::Library {
 public:
  Library(const std::string& host, int port) {
    asio::local::connect_pair(stop_sender_, stop_receiver_);
    ErrorCode error;
    const auto flags = tcp::resolver::passive | tcp::resolver::numeric_service;
    for (const auto& entry : tcp::resolver(context_).resolve(host, std::to_string(port), flags, error)) {
      error = listen(entry.endpoint());
      if (!error || error == asio::error::address_in_use) break;  // a second address would hide the other server
    }
    if (error) fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port, error.message());
  }

  int port() const { return acceptor_.local_endpoint().port(); }

  void start(Handler handler) {
    handler_ = std::move(handler);
    listener_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (wait_for(acceptor_.native_handle(), POLLIN, stop_receiver_.native_handle(), {})) accept();
      }
    });
  }

  void stop() {
    if (!listener_.joinable()) return;
    listener_.request_stop();
    ErrorCode ignored;
    std::ignore = stop_sender_.close(ignored);
    listener_.join();
    std::ignore = acceptor_.close(ignored);
    threads_.clear();
  }

 private:
  struct Thread {
    bool refuses;
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  ErrorCode listen(const tcp::endpoint& endpoint) {
    try {
      acceptor_ = tcp::acceptor(context_, endpoint.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      if (endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
      acceptor_.non_blocking(true);
      acceptor_.bind(endpoint);
      acceptor_.listen();
      return {};
    } catch (const boost::system::system_error& error) {
      return error.code();
    }
  }

  void accept() {
    threads_.remove_if([](const Thread& each) { return each.ended.load(); });
    const auto refusing = std::ranges::count_if(threads_, &Thread::refuses);
    const bool refuses = std::ssize(threads_) - refusing >= connections_;
    try {
      tcp::socket socket = acceptor_.accept();
      if (refuses && refusing >= max_refusals) return run(std::move(socket), true, false);
      std::list<Thread> added;
      Thread& thread = added.emplace_back(refuses);
      thread.thread = std::jthread([this, &thread, socket = std::move(socket)]() mutable {
        run(std::move(socket), thread.refuses, true);
        thread.ended = true;
      });
      threads_.splice(threads_.end(), added);
    } catch (const std::exception&) {  // out of files, threads or memory, which trying again at once would not mend
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  void run(tcp::socket socket, bool refuses, bool may_wait) {
    try {
      HttpConnection connection(std::move(socket), stop_receiver_.native_handle());
      if (!refuses) return connection.serve(handler_);
      connection.refuse(503, "the server has too many connections; try again", may_wait);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory or reset; this connection ends
    }
  }

  const int connections_ = allow_connections();
  asio::io_context context_;  // never run: every call is synchronous
  tcp::acceptor acceptor_{context_};
  asio::local::stream_protocol::socket stop_sender_{context_};  // closing it wakes all that wait to read
  asio::local::stream_protocol::socket stop_receiver_{context_};
  Handler handler_;
  std::list<Thread> threads_;
  std::jthread listener_;
};

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpServer::HttpServer(const std::string& host, int port) : library_(std::make_unique<Library>(host, port)) {
  std::signal(SIGPIPE, SIG_IGN);  // a server outlives the reader of its log
}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return library_->port(); }

void HttpServer::start(std::function<HttpResponse(const HttpRequest&)> handler) { library_->start(std::move(handler)); }

void HttpServer::stop() { library_->stop(); }

}  // namespace silt
