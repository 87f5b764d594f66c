// The numbers that shape a reply, as options of the command line and for a chat's /set.
#pragma once

#include <variant>

#include "cli/options.h"

namespace silt {

inline constexpr int max_token_count = 100'000'000;

struct ReplySetting {
  std::string name;
  std::string help;
  double low;
  double high;
  std::variant<std::optional<int>*, std::optional<uint64_t>*, std::optional<float>*> value;
};

// They point into `choices`.
std::vector<ReplySetting> sampling_settings(SamplingChoices& choices);
ReplySetting length_setting(ReplyOptions& options);

// Those, and "think".
std::vector<std::string> setting_names();

// The value "default" unsets it. Fails, and changes nothing, for an unknown name or a bad value.
void change_setting(ReplyOptions& options, std::string name, const std::string& value);

// A line for each.
std::string describe_settings(ReplyOptions options);

}  // namespace silt
