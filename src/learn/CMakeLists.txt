silt_sources(silt_core
  carry.cpp change.cpp copies.cpp estimate.cpp input_history.cpp learner.cpp
  common/chat_format.cpp common/corpus.cpp common/grouping.cpp common/model_runner.cpp common/trigger.cpp common/wordings.cpp
  evaluate/judge.cpp evaluate/recall.cpp
  write/completions.cpp write/questions.cpp write/reading.cpp write/selection.cpp write/word_tokens.cpp write/worked_examples.cpp
)
add_subdirectory(train)
silt_sources(silt_tests
  common/grouping_test.cpp evaluate/judge_test.cpp train/logistic_test.cpp train/router_test.cpp
  write/reading_test.cpp write/selection_test.cpp
)
