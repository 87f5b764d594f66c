// What the command line says, once it is parsed.
#pragma once

#include <climits>
#include <optional>
#include <string>
#include <vector>

#include "engine/placement.h"
#include "engine/sampler.h"

namespace silt {

struct ModelOptions {
  std::string name;
  Placement placement;
  std::optional<std::string> chat_template;  // a path
  std::optional<std::string> pocket;         // likewise
  std::optional<std::string> projector;      // likewise
  std::optional<std::string> draft_model;    // as `name`
  std::optional<Type> quantize;
  bool no_pocket = false;
  bool json = false;
};

struct ReplyOptions {
  std::optional<std::string> system;
  std::optional<int> max_tokens;
  std::optional<bool> thinking;
  SamplingChoices sampling;
  std::vector<std::string> images;  // the files that go with the first message
};

struct RunOptions {
  std::optional<std::string> prompt;
  bool raw = false;
};

struct TeachOptions {
  std::optional<std::string> text;
  std::vector<std::string> files;
  std::optional<std::string> from;  // a model, or a pocket file
  bool replace = false;
  bool dry_run = false;
};

struct FactsOptions {
  std::string query;
  std::optional<std::string> pin;
  std::optional<std::string> unpin;
};

struct ForgetOptions {
  std::vector<std::string> queries;
  bool all = false;
  bool yes = false;
};

struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> alias;
  std::vector<std::string> keys;
  std::optional<std::string> key_file;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  std::optional<int> parallel;
  int queue = 256;
  std::optional<double> cache_megabytes;
  std::optional<double> pocket_megabytes;
  int max_models = 3;
  std::string keep_alive = "5m";
  int thinking_budget = INT_MAX;
  bool break_loops = false;
  bool slide = false;
};

struct PsOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> key;
};

struct ExportOptions {
  std::string out;
  bool force = false;
  bool no_text = false;
  bool no_check = false;
  int shard_megabytes = 5000;
};

struct QaOptions {
  std::vector<std::string> models;
  std::vector<std::string> devices{"auto"};
  std::string receipt = "silt-qa.json";
};

struct BenchOptions {
  int prompt = 512;
  int generate = 128;
  int depth = 0;
  int streams = 1;
  int repeats = 3;
};

struct LogitsOptions {
  std::vector<int32_t> tokens;
  std::vector<std::string> images;
  std::string out;
  bool step = false;
};

}  // namespace silt
