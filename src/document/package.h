// An Office Open XML package: a zip archive of XML parts that refer to each other.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "document/xml.h"

struct zip;

namespace silt::document {

struct Relationship {
  std::string kind;    // the last word of its type, such as "styles" or "hyperlink"
  std::string target;  // the name of a part, or an outside address, which is never opened
};

using Relationships = std::map<std::string, Relationship, std::less<>>;  // by id

class Package {
 public:
  // `bytes` must outlive it. `source` is for messages.
  Package(std::string_view bytes, std::string source);

  // Null if there is no such part. Fails once all parts that were read have unpacked to more than a limit.
  XmlTree read(const std::string& part);

  // Those of the package itself for an empty name.
  Relationships relationships_of(const std::string& part);

 private:
  std::string source_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  size_t unpacked_ = 0;
};

// Empty if there is none.
std::string target_of_kind(const Relationships& relationships, std::string_view kind);

}  // namespace silt::document
