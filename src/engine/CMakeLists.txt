silt_sources(silt_core
  drafter.cpp engine.cpp ngram_lookup.cpp placement.cpp probe.cpp prompt_cache.cpp sampler.cpp scheduler.cpp
  sequence.cpp
)
