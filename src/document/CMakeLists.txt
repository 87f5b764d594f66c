silt_sources(silt_core
  csv.cpp document.cpp docx.cpp docx_styles.cpp docx_text.cpp encoding.cpp gfm.cpp gfm_parser.cpp grid.cpp html.cpp
  inline_text.cpp json_rows.cpp outline.cpp package.cpp packing.cpp passages.cpp pdf.cpp pdf_drawing.cpp pdf_flow.cpp
  pdf_page.cpp pdf_strikes.cpp pdf_table.cpp plain_text.cpp poppler.cpp rows.cpp script.cpp sections.cpp
  segmentation.cpp unwrap.cpp xml.cpp
)
silt_sources(silt_tests document_test.cpp)
silt_sources(silt_fuzz_objects document_fuzz.cpp)
