// The first byte picks the format. For docx the rest is the XML of every part, since a changed zip fails its checksum.
#include <zip.h>

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "document/document.h"
#include "text/characters.h"

namespace {

std::string as_docx(std::string_view xml) {
  constexpr std::string_view main_part = R"(<R><R Id="a" Type="officeDocument" Target="a"/></R>)";
  constexpr std::string_view other_parts = R"(<R><R Id="a" Type="styles" Target="a"/>
      <R Id="b" Type="numbering" Target="a"/><R Id="c" Type="footnotes" Target="a"/></R>)";
  zip_source_t* buffer = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(buffer);
  zip_t* archive = zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr);
  for (const auto& [name, content] : {std::pair("_rels/.rels", main_part), {"_rels/a.rels", other_parts}, {"a", xml}}) {
    const zip_int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, content.data(), content.size(), 0), 0);
    zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  }
  zip_close(archive);
  std::string bytes(xml.size() + 2'000, '\0');
  zip_source_open(buffer);
  bytes.resize(zip_source_read(buffer, bytes.data(), bytes.size()));
  zip_source_close(buffer);
  zip_source_free(buffer);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr auto names =
      std::to_array<std::string_view>({"a.txt", "a.md", "a.html", "a.csv", "a.jsonl", "a.json", "a.docx"});
  if (size == 0) return 0;
  const std::string name(names[data[0] % names.size()]);
  const std::string content(data + 1, data + size);
  try {
    const size_t limit = name == "a.json" ? silt::max_field_bytes : silt::max_passage_bytes;
    for (const silt::Passage& passage :
         silt::parse_document(name, name == "a.docx" ? as_docx(content) : content).passages) {
      const std::string all = passage.text + " " + passage.heading + " " + passage.before;
      if (passage.text.empty() || passage.text.size() > limit || passage.line < 1) std::abort();
      if (silt::valid_utf8_size(all) < all.size()) std::abort();
    }
  } catch (const silt::Error&) {
    return 0;
  }
  return 0;
}
