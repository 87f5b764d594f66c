silt_sources(silt
  bench.cpp chat.cpp completion.cpp console.cpp default_model.cpp dialogue.cpp export.cpp fact_output.cpp inspect.cpp
  json_output.cpp line_editor.cpp load.cpp logits.cpp main.cpp manage.cpp progress_bar.cpp qa.cpp run.cpp serve.cpp
  settings.cpp speak.cpp teach.cpp transcript.cpp usage.cpp
)
