#include "document/package.h"

#include <zip.h>

#include "base/error.h"
#include "base/file.h"

namespace silt::document {
namespace {

constexpr size_t max_unpacked_bytes = 50'000'000;

zip_t* open_archive(std::string_view bytes) {
  zip_source_t* data = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = data ? zip_open_from_source(data, ZIP_RDONLY, nullptr) : nullptr;
  if (!archive) zip_source_free(data);
  return archive;
}

}  // namespace

Package::Package(std::string_view bytes, std::string source)
    : source_(std::move(source)), archive_(open_archive(bytes), zip_discard) {
  if (!archive_) fail("{} is damaged, has a password or is no docx file; save it as .docx again", source_);
}

XmlTree Package::read(const std::string& part) {
  const zip_int64_t index = zip_name_locate(archive_.get(), part.c_str(), ZIP_FL_NOCASE);
  if (index < 0) return nullptr;
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  if (!file) fail("{} is damaged: {}", source_, zip_strerror(archive_.get()));
  std::string content;
  std::string piece(size_t{1} << 16, '\0');
  while (const zip_int64_t count = zip_fread(file.get(), piece.data(), piece.size())) {
    if (count < 0) fail("{} is damaged: {}", source_, zip_file_strerror(file.get()));
    unpacked_ += count;
    if (unpacked_ > max_unpacked_bytes) {
      fail("{} unpacks to more than {} of XML; split it up", source_, human_bytes(max_unpacked_bytes));
    }
    content.append(piece, 0, count);
  }
  return parse_xml(content, source_);
}

Relationships Package::relationships_of(const std::string& part) {
  const Path folder = Path(part).parent_path();
  const XmlTree tree = read((folder / "_rels" / (Path(part).filename().string() + ".rels")).string());
  Relationships relationships;
  for (const xmlNode* node : Children(root_of(tree))) {
    const std::string_view type = attribute(node, "Type");
    std::string target(attribute(node, "Target"));
    if (attribute(node, "TargetMode") != "External") target = (folder / target).lexically_normal().relative_path();
    relationships[std::string(attribute(node, "Id"))] = {std::string(type.substr(type.rfind('/') + 1)), target};
  }
  return relationships;
}

std::string target_of_kind(const Relationships& relationships, std::string_view kind) {
  for (const auto& [id, relationship] : relationships) {
    if (relationship.kind == kind) return relationship.target;
  }
  return {};
}

}  // namespace silt::document
