// Prints a Document as JSON: of the files and folders that are named, or with none of standard input as typed text.
#include <iostream>
#include <iterator>

#include "document/document.h"
#include "formats/json_value.h"

using silt::JsonValue;

int main(int count, char** arguments) try {
  const std::vector<silt::Path> paths(arguments + 1, arguments + count);
  const silt::Document document = paths.empty()
                                      ? silt::read_typed_text(std::string(std::istreambuf_iterator(std::cin), {}))
                                      : silt::read_documents(paths);
  JsonValue passages = JsonValue::array();
  for (const silt::Passage& passage : document.passages) {
    passages.append(JsonValue::object({{"text", passage.text},
                                       {"heading", passage.heading},
                                       {"before", passage.before},
                                       {"subject", passage.subject},
                                       {"question", passage.question},
                                       {"source", passage.source},
                                       {"line", passage.line}}));
  }
  JsonValue skipped = JsonValue::array();
  for (const auto& [source, line, text, reason] : document.skipped) {
    skipped.append(JsonValue::object({{"source", source}, {"line", line}, {"text", text}, {"reason", reason}}));
  }
  const JsonValue sources = JsonValue::array({document.sources.begin(), document.sources.end()});
  std::cout << JsonValue::object({{"passages", passages}, {"skipped", skipped}, {"sources", sources}}).dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
