silt_sources(silt_core
  learner.cpp revision.cpp
  common/model_runner.cpp common/wordings.cpp
  evaluate/judge.cpp evaluate/recall.cpp
  extract/choice.cpp extract/listing.cpp extract/reading.cpp extract/teaching_input.cpp
  train/background.cpp train/key.cpp train/key_fit.cpp train/lesson.cpp train/rivals.cpp train/row_cache.cpp
  train/value.cpp
)
silt_sources(silt_tests revision_test.cpp extract/reading_test.cpp extract/teaching_input_test.cpp)
