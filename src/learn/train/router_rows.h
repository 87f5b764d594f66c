// The rows that a group's router is fitted on. They follow from its facts alone.
#pragma once

#include "learn/common/trigger.h"

namespace silt {

// Inputs of the router's layer, in BF16.
struct RouterRows {
  HostTensor plain;     // its questions as they were written
  HostTensor accepted;  // the same in other wordings and conversations
  HostTensor refused;   // near misses
  HostTensor words;     // the other tokens of its questions and of its reply, where a marker would garble them
  std::vector<float> refusal_weights;

  bool is_whole() const { return !accepted.bytes.empty(); }  // or else it has only the plain rows
  size_t bytes() const {
    return plain.bytes.size() + accepted.bytes.size() + refused.bytes.size() + words.bytes.size();
  }
};

enum class WantedRows : uint8_t { plain, all };

std::vector<RouterRows> measure_router_rows(ModelRunner& runner, std::span<const Group* const> groups,
                                            WantedRows wanted);

}  // namespace silt
