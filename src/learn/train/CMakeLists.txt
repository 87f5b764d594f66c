silt_sources(silt_core
  background.cpp background_cache.cpp decoys.cpp lesson.cpp logistic.cpp marker.cpp opening_rows.cpp packed_chat.cpp plateau.cpp rivals.cpp
  router.cpp router_rows.cpp selector.cpp value.cpp
)
