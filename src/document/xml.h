// libxml2's trees, parsed without the network, external entities or the expansion of any entity.
#pragma once

#include <libxml/tree.h>

#include <memory>
#include <string>
#include <string_view>

namespace silt::document {

struct XmlDeleter {
  void operator()(xmlDoc* tree) const { xmlFreeDoc(tree); }
};
using XmlTree = std::unique_ptr<xmlDoc, XmlDeleter>;

// These fail, naming `source`, past the limits on depth and size. XML must be well-formed and declare no entities.
XmlTree parse_xml(std::string_view bytes, const std::string& source);
XmlTree parse_html(std::string_view utf8, const std::string& source);

// Names are local: without a prefix. A missing node or attribute gives an empty result.
std::string_view name_of(const xmlNode* node);
std::string_view content_of(const xmlNode* node);  // of a text or a comment
std::string_view attribute(const xmlNode* node, std::string_view name);
bool has_attribute(const xmlNode* node, std::string_view name);
int number_attribute(const xmlNode* node, std::string_view name, int otherwise);
const xmlNode* child(const xmlNode* node, std::string_view name);
const xmlNode* first_child_if(const xmlNode* node, std::string_view name);  // the first element, if it has this name
const xmlNode* root_of(const XmlTree& tree);
std::string all_text(const xmlNode* node);

// For `for (const xmlNode* node : Children(parent))`.
class Children {
 public:
  struct Iterator {
    const xmlNode* node;

    const xmlNode* operator*() const { return node; }
    void operator++() { node = node->next; }
    bool operator==(const Iterator&) const = default;
  };

  explicit Children(const xmlNode* parent)
      : first_(parent && parent->type == XML_ELEMENT_NODE ? parent->children : nullptr) {}
  Iterator begin() const { return {first_}; }
  static Iterator end() { return {nullptr}; }

 private:
  const xmlNode* first_;
};

}  // namespace silt::document
