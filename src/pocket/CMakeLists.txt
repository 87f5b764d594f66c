silt_sources(silt_core
  fact.cpp firing.cpp migration.cpp names.cpp pocket.cpp pocket_file.cpp pocket_shelf.cpp pocket_watch.cpp
  rank_sketch.cpp relatives.cpp search.cpp
)
silt_sources(silt_tests pocket_test.cpp)
