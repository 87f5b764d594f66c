silt_sources(silt_core
  background.cpp decoys.cpp lesson.cpp logistic.cpp marker.cpp opening_rows.cpp packed_chat.cpp plateau.cpp rivals.cpp
  router.cpp router_rows.cpp row_cache.cpp selector.cpp tensor_cache.cpp value.cpp
)
