silt_sources(silt
  server.cpp
  http/access.cpp http/base64.cpp http/http.cpp
  models/catalog.cpp models/chat_model.cpp models/model_pool.cpp models/models.cpp models/settings.cpp
  routes/anthropic_messages.cpp routes/completion_request.cpp routes/content.cpp routes/fields.cpp
  routes/model_routes.cpp routes/openai_completions.cpp routes/openai_responses.cpp routes/page.cpp routes/replies.cpp
  routes/reply_writer.cpp routes/response_store.cpp routes/responses_input.cpp routes/teaching_routes.cpp
  routes/image_reader.cpp routes/ollama_models.cpp routes/ollama_replies.cpp routes/unsupported.cpp
  routes/fired_route.cpp routes/journal.cpp routes/lesson_board.cpp routes/lesson_routes.cpp
  models/embedding_model.cpp routes/embeddings.cpp
  worker/generation.cpp worker/metrics.cpp worker/worker.cpp
)
# Boost is compiled only when this file changes.
set_source_files_properties(http/http.cpp TARGET_DIRECTORY silt PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
silt_sources(silt_tests routes/response_store.cpp routes/response_store_test.cpp)
