// Shows a reply as it is generated, for `run` and `chat`.
#pragma once

#include <atomic>

#include "cli/options.h"
#include "generate/reply.h"

namespace silt {

Request make_request(const Assistant& assistant, const Prompt& prompt, const ReplyOptions& options);

// The answer goes to standard output and the reasoning to standard error. It ends early once `interrupted` is set.
Reply speak(Assistant& assistant, Request request, ReplyParser::Start start, const std::atomic<bool>& interrupted);

// Says why a reply is incomplete, if it is.
void explain_ending(const Reply& reply);

}  // namespace silt
