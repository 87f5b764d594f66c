#include "hub/remote.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/system.h"
#include "formats/json.h"
#include "hub/cache.h"
#include "hub/http.h"
#include "hub/retry.h"

namespace silt {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Outcome = HttpResult::Outcome;

constexpr size_t max_listing_bytes = 16'000'000;
constexpr int max_pages = 100;  // of a thousand files each
constexpr size_t max_token_file_bytes = 4096;
constexpr size_t sha1_digits = 40;
constexpr size_t sha256_digits = 64;

std::string endpoint() {
  std::string url = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

// HF_TOKEN, or the one that `hf auth login` saved.
std::string access_token() {
  std::string token = environment("HF_TOKEN").value_or("");
  if (token.empty()) {
    const auto named = environment("HF_TOKEN_PATH");
    const Path saved = named ? Path(*named) : hub_home() / "token";
    if (fs::exists(saved)) token = read_file(saved, max_token_file_bytes);
  }
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const unsigned char letter : path) {
    const bool plain = std::isalnum(letter) != 0 || std::string_view("/-._").find(letter) != std::string_view::npos;
    escaped += plain ? std::string(1, static_cast<char>(letter)) : text("%{:02X}", letter);
  }
  return escaped;
}

bool is_digest(std::string_view value, size_t digits) {
  return value.size() == digits && value.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

[[noreturn]] void report(const HttpResult& result, const std::string& what) {
  if (result.outcome != Outcome::refused) fail("cannot download {} from {}: {}", what, endpoint(), result.problem);
  const char* cause = "the server failed; try again later";
  if (result.status == 401) cause = "it does not exist, or it is private or gated; check the name and HF_TOKEN";
  if (result.status == 403) cause = "access is denied; check the name, accept the model's terms, and set HF_TOKEN";
  if (result.status == 404) cause = "it does not exist; check the name";
  if (result.status == 429) cause = "too many requests; set HF_TOKEN or try again later";
  const int64_t seconds = result.retry_seconds.value_or(0);
  fail("cannot download {} from {}: {} (HTTP {}{})", what, endpoint(), cause, result.status,
       seconds > 0 ? text("; it asks to wait {} s", seconds) : "");
}

// A short reply, whole. A hub that cannot be reached at all is reported at once, unless it `has_answered` before.
HttpResult get_patiently(const DownloadRequest& request, const std::string& what, bool has_answered, size_t limit,
                         std::string& body, const DownloadProgress& progress) {
  Backoff backoff([&](const std::string& wait) {
    if (progress) progress(text("{} ({})", what, wait), 0, 0);
  });
  for (;;) {
    body.clear();
    HttpResult result = http_get(request, [&](std::string_view part) {
      body += part;
      if (body.size() > limit) fail("the hub's reply for {} is over {}", what, human_bytes(limit));
    });
    has_answered |= result.status != 0;
    if (result.outcome == Outcome::done || !has_answered || !backoff.wait_after(result)) return result;
  }
}

struct Page {
  Json content;
  std::string next;
};

Page fetch_page(const std::string& url, const std::string& repository, const DownloadProgress& progress) {
  const bool on_hub = url.starts_with(endpoint() + "/");  // a next page's address is the server's choice
  std::string body;
  const HttpResult result =
      get_patiently({url, on_hub ? access_token() : ""}, repository, false, max_listing_bytes, body, progress);
  if (result.outcome != Outcome::done) report(result, repository);
  check_json_depth(body, "the hub's reply");
  return {Json::parse(body), result.next_page};
}

std::string file_url(const std::string& repository, const std::string& revision, const std::string& name) {
  return text("{}/{}/resolve/{}/{}", endpoint(), repository, revision, escape_path(name));
}

std::string tree_url(const std::string& repository, const std::string& revision) {
  return text("{}/api/models/{}/tree/{}?recursive=true", endpoint(), repository, revision);
}

bool is_file(const Json& entry) { return entry.at("type") == "file"; }

std::string listed_name(const Json& entry, const std::string& repository) {
  auto name = entry.at("path").get<std::string>();
  if (!stays_inside(name)) fail("the hub lists the unsafe file name {} in {}", printable(name), repository);
  return name;
}

// It is asked of a file, as a mirror's record of the repository can name a commit of which it has no copy.
std::string main_commit(const std::string& repository, const DownloadProgress& progress) {
  const Json entries = fetch_page(tree_url(repository, "main"), repository, progress).content;
  const auto file = std::find_if(entries.begin(), entries.end(), is_file);
  if (file == entries.end()) fail("{} has no files", repository);
  const std::string url = file_url(repository, "main", listed_name(*file, repository));
  std::string body;
  const HttpResult result = get_patiently({.url = url, .bearer_token = access_token(), .headers_only = true},
                                          repository, false, max_listing_bytes, body, progress);
  if (is_digest(result.commit, sha1_digits)) return result.commit;
  if (result.outcome != Outcome::done) report(result, repository);
  fail("the hub gives {} the invalid commit '{}'", repository, printable(result.commit));
}

void add_listed_file(const Json& entry, HubRevision& revision) {
  if (!is_file(entry)) return;
  const std::string name = listed_name(entry, revision.repository);
  const bool large = entry.contains("lfs") && !entry["lfs"].is_null();
  auto checksum = (large ? entry["lfs"] : entry).at("oid").get<std::string>();
  if (!is_digest(checksum, large ? sha256_digits : sha1_digits)) checksum.clear();
  revision.files[name] = {entry.at("size").get<uint64_t>(), checksum};
}

std::string checksum_of(const Path& path, const RemoteFile& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const bool git_object = file.checksum.size() == sha1_digits;
  EVP_DigestInit(digest.get(), git_object ? EVP_sha1() : EVP_sha256());
  if (git_object) {
    const std::string header = text("blob {}", file.size);
    EVP_DigestUpdate(digest.get(), header.c_str(), header.size() + 1);  // with its terminator
  }
  std::ifstream content(path, std::ios::binary);
  std::string part(size_t{1} << 20, '\0');
  while (content.read(part.data(), std::ssize(part)).gcount() > 0) {
    EVP_DigestUpdate(digest.get(), part.data(), static_cast<size_t>(content.gcount()));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  EVP_DigestFinal(digest.get(), bytes.data(), &size);
  std::string digits;
  for (unsigned index = 0; index < size; ++index) digits += text("{:02x}", bytes[index]);
  return digits;
}

uint64_t size_on_disk(const Path& partial) { return fs::exists(partial) ? fs::file_size(partial) : 0; }

HttpResult append_rest(const HubRevision& revision, const std::string& name, const Path& partial,
                       const DownloadProgress& progress) {
  const uint64_t total = revision.files.at(name).size;
  uint64_t done = size_on_disk(partial);
  std::ofstream out(partial, std::ios::binary | std::ios::app);
  const auto check_written = [&] {
    if (!out.flush()) fail("cannot write {}: {}", partial.string(), std::generic_category().message(errno));
  };
  check_written();
  if (done == total) return {};
  const std::string url = file_url(revision.repository, revision.commit, name);
  return http_get({url, access_token(), done}, [&](std::string_view part) {
    if (part.size() > total - done) fail("the hub sent more than the {} bytes of {}", total, printable(name));
    out << part;
    check_written();
    done += part.size();
    if (progress) progress(printable(name), done, total);
  });
}

}  // namespace

std::optional<std::string> sha256_of(const Path& path) { return checksum_of(path, {}); }

HubRevision fetch_main_revision(const std::string& repository, const DownloadProgress& progress) {
  try {
    HubRevision revision{repository, main_commit(repository, progress)};
    std::string url = tree_url(repository, revision.commit);
    for (int pages = 0; !url.empty(); ++pages) {
      if (pages == max_pages) fail("the hub's list of {} has more than {} pages", repository, max_pages);
      const Page page = fetch_page(url, repository, progress);
      for (const Json& entry : page.content) add_listed_file(entry, revision);
      url = page.next;
    }
    return revision;
  } catch (const Json::exception& error) {
    fail("{} does not answer like a hub for {}: {}", endpoint(), repository, printable(error.what()));
  }
}

std::optional<std::string> fetch_range(const HubRevision& revision, const std::string& name, uint64_t offset,
                                       uint64_t length, const DownloadProgress& progress) {
  const std::string url = file_url(revision.repository, revision.commit, name);
  std::string body;
  const HttpResult result =
      get_patiently({url, access_token(), offset, length}, printable(name), true, length, body, progress);
  if (result.outcome == Outcome::refused || result.outcome == Outcome::broken) {
    report(result, text("{} of {}", printable(name), revision.repository));
  }
  return result.outcome == Outcome::done && body.size() == length ? std::optional(body) : std::nullopt;
}

void fetch_file(const HubRevision& revision, const std::string& name, const Path& partial,
                const DownloadProgress& progress) {
  const RemoteFile& file = revision.files.at(name);
  const std::string what = text("{} of {}", printable(name), revision.repository);
  if (size_on_disk(partial) > file.size) fs::remove(partial);
  const uint64_t missing = file.size - size_on_disk(partial);
  if (const uint64_t room = fs::space(partial.parent_path()).available; missing > room) {
    fail("{} needs {} more, but the disk of {} has {} free; make room or set HF_HOME", what,
         human_bytes(static_cast<double>(missing)), partial.parent_path().string(),
         human_bytes(static_cast<double>(room)));
  }
  Backoff backoff([&](const std::string& wait) {
    if (progress) progress(text("{} ({})", printable(name), wait), size_on_disk(partial), file.size);
  });
  for (uint64_t furthest = size_on_disk(partial);;) {
    const HttpResult result = append_rest(revision, name, partial, progress);
    if (result.outcome == Outcome::done) break;
    if (result.outcome == Outcome::no_ranges) {
      fs::remove(partial);
    } else if (size_on_disk(partial) > furthest) {  // a connection that brought something is taken up again at once
      furthest = size_on_disk(partial);
      backoff.reset();
    } else if (!backoff.wait_after(result)) {
      report(result, what);
    }
  }
  if (checksum_of(partial, file) != file.checksum) {
    fs::remove(partial);
    fail("the download of {} has the wrong checksum and was discarded; try again", what);
  }
}

}  // namespace silt
