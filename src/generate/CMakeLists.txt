silt_sources(silt_core assistant.cpp prompter.cpp reply.cpp thinking_guard.cpp)
