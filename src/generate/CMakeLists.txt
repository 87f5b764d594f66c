silt_sources(silt_core assistant.cpp call_ban.cpp history.cpp prompter.cpp reply.cpp thinking_guard.cpp)
