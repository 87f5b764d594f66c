silt_sources(silt_core
  fact.cpp migration.cpp names.cpp pocket.cpp pocket_file.cpp pocket_shelf.cpp pocket_watch.cpp relatives.cpp search.cpp
  firing.cpp
)
silt_sources(silt_tests pocket_test.cpp)
