// The route that tells which taught passages a chat's last message fires.
#pragma once

#include "server/routes/replies.h"

namespace silt {

HttpResponse report_fired(Models& models, Replies& replies, const HttpRequest& request);

}  // namespace silt
