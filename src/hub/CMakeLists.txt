silt_sources(silt_core
  cache.cpp hub.cpp installed.cpp ollama_store.cpp preview.cpp companions.cpp selection.cpp short_names.cpp
)
silt_sources(silt_tests selection_test.cpp short_names_test.cpp)
if(SILT_DOWNLOADS)
  silt_sources(silt_core http.cpp remote.cpp retry.cpp)
else()
  silt_sources(silt_core remote_disabled.cpp)
endif()
