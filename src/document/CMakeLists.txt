silt_sources(silt_core
  csv.cpp document.cpp encoding.cpp gfm.cpp grid.cpp html.cpp inline_text.cpp json_rows.cpp outline.cpp packing.cpp
  passages.cpp plain_text.cpp rows.cpp script.cpp sections.cpp segmentation.cpp unwrap.cpp xml.cpp
)
