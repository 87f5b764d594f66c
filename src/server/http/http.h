// HTTP for the server, with limits on size and time. Its source is the only file that sees the library.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

namespace silt {

// Any other Error that a request causes is answered with 400.
class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message, std::string_view code = {})
      : Error(message), status(status), code(code) {}

  int status;
  std::string_view code;  // a constant, for programs to read
};

// What a key allows.
struct Rights {
  bool is_owner = false;  // may use every pocket, and pull and delete models
  bool may_teach = false;
  std::vector<std::string> pockets;  // the named ones that it is bound to; with none it has the default pocket

  std::string own_pocket() const { return pockets.empty() ? "" : pockets.front(); }
  bool is_bound_to(const std::string& pocket) const;
  bool may_use(const std::string& pocket) const { return is_owner || is_bound_to(pocket); }
};

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::function<std::string()> read_body;      // so that a request can be refused unread
  std::function<bool()> is_connected;
  int key = 0;  // which of the server's keys it sent, from 1; 0 for a guest. What is kept is kept for each.
  Rights rights;

  std::string header(const std::string& name) const;  // empty if it is missing
};

// Returns whether the client took the bytes.
using Send = std::function<bool(std::string_view)>;

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::map<std::string, std::string> headers;
  std::function<void(const Send&)> stream;  // writes the body instead; it must not throw
  std::shared_ptr<std::string> remark;      // for the log, read when the response has been sent
  std::function<void()> on_sent;            // also if the client went away
  bool is_routine = false;                  // such as the page's polling, which the log leaves out
};

class HttpServer {
 public:
  static constexpr size_t largest_head = 64'000;
  static constexpr size_t largest_body = 32'000'000;
  static constexpr int max_connections = 1024;   // the next gets 503
  static constexpr int seconds_to_arrive = 60;   // for a whole request
  static constexpr int seconds_of_silence = 10;  // within a request, between two, or while the client takes no bytes

  // Takes the port, or any free one for 0. Connections wait until start().
  HttpServer(const std::string& host, int port);
  ~HttpServer();

  int port() const;

  // Calls the handler, which must not throw, on a thread for each connection.
  void start(std::function<HttpResponse(const HttpRequest&)> handler);

  // Returns when those threads have ended.
  void stop();

 private:
  class Library;
  std::unique_ptr<Library> library_;
};

}  // namespace silt
