silt_sources(silt
  bench.cpp chat.cpp console.cpp export.cpp fact_output.cpp inspect.cpp json_output.cpp load.cpp logits.cpp main.cpp qa.cpp run.cpp
  serve.cpp speak.cpp teach.cpp
)
