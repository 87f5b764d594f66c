# What the web page adds to the program: its files, and the rules of Pygments' lexers for the colours of code.
# Run as a script, this writes the files into the source named by OUT, so an edit to one compiles nothing else.
if(CMAKE_SCRIPT_MODE_FILE)
  set(entries "")
  foreach(file IN LISTS FILES)
    cmake_path(GET file FILENAME name)
    file(READ ${file} content)
    string(APPEND entries "{\"${name}\", R\"page_file(${content})page_file\"},\n")
  endforeach()
  file(WRITE ${OUT} "#include <map>\n#include <string_view>\nnamespace silt {\n"
       "extern const std::map<std::string_view, std::string_view> page_files{\n${entries}};\n}\n")
  return()
endif()

file(GLOB page_files CONFIGURE_DEPENDS src/server/routes/page/*.html src/server/routes/page/*.css
     src/server/routes/page/*.js)
add_custom_command(OUTPUT generated/page_files.cpp DEPENDS ${page_files} ${CMAKE_CURRENT_LIST_FILE} VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUT=generated/page_files.cpp
                           -P ${CMAKE_CURRENT_LIST_FILE})

find_program(pygmentize pygmentize REQUIRED) # the Python that has Pygments lies beside it
cmake_path(REPLACE_FILENAME pygmentize python3 OUTPUT_VARIABLE pygments_python)
add_custom_command(OUTPUT generated/lexer_tables.cpp DEPENDS scripts/export_lexers.py VERBATIM
                   COMMAND ${pygments_python} -I ${PROJECT_SOURCE_DIR}/scripts/export_lexers.py
                           generated/lexer_tables.cpp)

target_sources(silt PRIVATE ${PROJECT_BINARY_DIR}/generated/page_files.cpp
                            ${PROJECT_BINARY_DIR}/generated/lexer_tables.cpp)
target_link_libraries(silt PRIVATE PkgConfig::unicode PkgConfig::documents)
