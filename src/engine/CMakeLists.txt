silt_sources(silt_core
  budgeted_backend.cpp drafter.cpp engine.cpp image_encoder.cpp memory_budget.cpp ngram_lookup.cpp placement.cpp
  probe.cpp prompt_cache.cpp prompt_images.cpp sampler.cpp scheduler.cpp sequence.cpp
)
silt_sources(silt_tests sampler_test.cpp)
