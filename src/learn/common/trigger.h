// The token at which a group's router decides.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

enum class Trigger : uint8_t {
  turn_end,  // has seen the whole question, so it needs no subject
  subject,   // the last token of a row's subject, which tells thousands of similar names apart
};

inline Trigger trigger_of(const Fact& fact) { return fact.subject.empty() ? Trigger::turn_end : Trigger::subject; }
inline Trigger trigger_of(const Group& group) { return trigger_of(group.facts.front()); }

// A subject's router is the gate of its value. At a turn's end many routers may open, so a selector comes after them.
inline int slot_of(Trigger trigger) { return trigger == Trigger::subject ? value_slot : router_slot; }

// A question as tokens, up to its reply.
struct Asked {
  Tokens tokens;
  int trigger = 0;  // the row; without a mention of the subject, the question's last
};

Asked tokenize_question(const ModelRunner& runner, std::string_view question, std::string_view subject,
                        const Tokens& closing);

}  // namespace silt
