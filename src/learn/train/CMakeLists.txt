silt_sources(silt_core
  background.cpp background_cache.cpp decoys.cpp lesson.cpp logistic.cpp marker.cpp packed_chat.cpp plateau.cpp rivals.cpp
  router.cpp router_rows.cpp selector.cpp value.cpp
)
