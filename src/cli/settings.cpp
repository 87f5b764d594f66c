#include "cli/settings.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/spelling.h"

namespace silt {
namespace {

std::vector<ReplySetting> numeric_settings(ReplyOptions& options) {
  std::vector<ReplySetting> settings = sampling_settings(options.sampling);
  settings.push_back(length_setting(options));
  return settings;
}

template <class Number>
void change_number(std::optional<Number>& place, const ReplySetting& setting, const std::string& value) {
  if (value == "default") return place.reset();
  Number number{};
  std::istringstream digits(value);
  const bool is_read = digits >> number && digits.eof() && (setting.low < 0 || !value.starts_with('-'));
  if (!is_read || number < static_cast<Number>(setting.low) || static_cast<double>(number) > setting.high) {
    fail("{} takes a {}number from {:.10g} to {:.10g}, or default", setting.name,
         std::is_integral_v<Number> ? "whole " : "", setting.low, setting.high);
  }
  place = number;
}

}  // namespace

std::vector<ReplySetting> sampling_settings(SamplingChoices& choices) {
  return {{"temperature", "0 always takes the likeliest token", 0, 100, &choices.temperature},
          {"top-k", "Draw from this many tokens; 0 is all", 0, max_token_count, &choices.top_k},
          {"top-p", "Draw from the likeliest tokens that sum to this", 0, 1, &choices.top_p},
          {"min-p", "Leave out tokens under this share of the likeliest", 0, 1, &choices.min_p},
          {"presence-penalty", "Subtracted for tokens that are in the reply", -100, 100, &choices.presence_penalty},
          {"repeat-penalty", "Divides the logits of those tokens; 1 is off", 0.01, 100, &choices.repeat_penalty},
          {"seed", "The same seed gives the same reply", 0, 0x1p64, &choices.seed}};
}

ReplySetting length_setting(ReplyOptions& options) {
  return {"max-tokens", "The most tokens in a reply, reasoning included", 1, max_token_count, &options.max_tokens};
}

std::vector<std::string> setting_names() {
  ReplyOptions any;
  std::vector<std::string> names{"think"};
  for (const ReplySetting& setting : numeric_settings(any)) names.push_back(setting.name);
  return names;
}

void change_setting(ReplyOptions& options, std::string name, const std::string& value) {
  std::ranges::replace(name, '_', '-');
  if (name == "think") {
    if (value != "on" && value != "off" && value != "default") fail("think takes on, off or default");
    options.thinking = value == "default" ? std::nullopt : std::optional(value == "on");
    return;
  }
  const std::vector<ReplySetting> settings = numeric_settings(options);
  const auto found = std::ranges::find(settings, name, &ReplySetting::name);
  if (found == settings.end()) {
    fail("there is no setting {} (/set lists them){}", printable(name), suggestion(name, setting_names()));
  }
  std::visit([&](auto* place) { change_number(*place, *found, value); }, found->value);
}

std::string describe_settings(ReplyOptions options) {
  std::string lines;
  const auto add = [&](std::string_view name, std::string_view value, std::string_view help) {
    lines += text("{:<17} {:<8} {}\n", name, value, help);
  };
  for (const ReplySetting& setting : numeric_settings(options)) {
    const auto shown = [](const auto* place) { return *place ? text("{}", **place) : "default"; };
    add(setting.name, std::visit(shown, setting.value), setting.help);
  }
  add("think", !options.thinking ? "default" : *options.thinking ? "on" : "off", "Reason first, if the model can");
  return lines;
}

}  // namespace silt
