silt_sources(silt_core
  assistant.cpp call_ban.cpp history.cpp image_processor.cpp prompter.cpp reply.cpp thinking_guard.cpp
)
