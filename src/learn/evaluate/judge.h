// Decides whether facts were learned, by free generation.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

// Whether the reply holds every word of the answer, in order and with nothing between them. Letter case and
// punctuation between words do not count.
bool gives_answer(std::string_view reply, std::string_view answer);

// By group and fact: why it was missed, or nothing. With its group's neurons alone, a fact is learned if half of its
// test questions bring it back, among them one that the lesson left out, and if none gets it with a wrong number.
std::vector<std::vector<std::string>> judge(ModelRunner& runner, std::span<const Group> groups);

// With all the neurons of a pocket, a third of a fact's likeliest and most specific questions must bring it back.
std::vector<std::vector<std::string>> judge_in_pocket(ModelRunner& runner, std::span<const Group> groups,
                                                      const PocketView& pocket);

}  // namespace silt
