#include "document/xml.h"

#include <libxml/HTMLparser.h>
#include <libxml/parser.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t max_tags = 2'000'000;  // a node takes 120 bytes or more, however short its tag
constexpr size_t max_attribute_pairs = 200'000'000;
constexpr int quiet_and_offline = XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING | XML_PARSE_BIG_LINES;

using XmlParser = std::unique_ptr<xmlParserCtxt, decltype(&xmlFreeParserCtxt)>;

std::string_view view_of(const xmlChar* words) { return words ? reinterpret_cast<const char*>(words) : ""; }

// The parser compares each attribute of a tag with every other.
size_t count_attribute_pairs(std::string_view bytes) {
  const auto is_blank = [](unsigned char byte) { return byte <= ' '; };
  size_t pairs = 0;
  for (size_t at = bytes.find('<'); at < bytes.size(); at = bytes.find('<', at)) {
    ++at;
    const bool is_tag = at < bytes.size() && (bytes[at] | 0x20) >= 'a' && (bytes[at] | 0x20) <= 'z';
    for (size_t attributes = 0; is_tag && at < bytes.size() && bytes[at] != '>'; ++at) {
      const bool is_value = bytes[at - 1] == '=' && (bytes[at] == '"' || bytes[at] == '\'');
      if (is_value) at = std::min(bytes.find(bytes[at], at + 1), bytes.size() - 1);
      const bool parts_names = is_value || bytes[at] == '/' || (is_blank(bytes[at]) && !is_blank(bytes[at - 1]));
      if (parts_names) pairs += attributes++;
    }
  }
  return pairs;
}

void check_tags(std::string_view bytes, const std::string& source) {
  if (count_attribute_pairs(bytes) > max_attribute_pairs) fail("{} has tags with thousands of attributes", source);
  const size_t tags = std::ranges::count(bytes, '<') + std::ranges::count(bytes, '=');
  if (tags > max_tags) fail("{} has more than {} tags and attributes; split it up", source, max_tags);
}

const xmlAttr* find_attribute(const xmlNode* node, std::string_view name) {
  if (!node || node->type != XML_ELEMENT_NODE) return nullptr;
  const xmlAttr* found = node->properties;
  while (found && view_of(found->name) != name) found = found->next;
  return found;
}

}  // namespace

XmlTree parse_xml(std::string_view bytes, const std::string& source) {
  check_tags(bytes, source);
  const XmlParser parser(xmlNewParserCtxt(), xmlFreeParserCtxt);
  XmlTree tree(xmlCtxtReadMemory(parser.get(), bytes.data(), static_cast<int>(bytes.size()), nullptr, nullptr,
                                 quiet_and_offline | XML_PARSE_NO_XXE));
  if (!tree) {
    const xmlError* error = xmlCtxtGetLastError(parser.get());
    fail("{} is damaged: {}", source, printable(trim(error && error->message ? error->message : "it is no XML")));
  }
  if (tree->intSubset && tree->intSubset->children) fail("{} declares XML entities, which are not read", source);
  return tree;
}

XmlTree parse_html(std::string_view utf8, const std::string& source) {
  check_tags(utf8, source);
  const XmlParser parser(htmlNewParserCtxt(), htmlFreeParserCtxt);
  XmlTree tree(htmlCtxtReadMemory(parser.get(), utf8.data(), static_cast<int>(utf8.size()), nullptr, "UTF-8",
                                  quiet_and_offline));
  const xmlError* error = xmlCtxtGetLastError(parser.get());
  if (error && error->level == XML_ERR_FATAL) {
    fail("{} cannot be read as HTML: {}", source, printable(trim(error->message ? error->message : "")));
  }
  return tree;
}

std::string_view name_of(const xmlNode* node) {
  return node && node->type == XML_ELEMENT_NODE ? view_of(node->name) : "";
}

std::string_view content_of(const xmlNode* node) {
  return node && node->type != XML_ELEMENT_NODE && node->type != XML_DTD_NODE ? view_of(node->content) : "";
}

std::string_view attribute(const xmlNode* node, std::string_view name) {
  const xmlAttr* found = find_attribute(node, name);
  return found ? content_of(found->children) : "";
}

bool has_attribute(const xmlNode* node, std::string_view name) { return find_attribute(node, name) != nullptr; }

int number_attribute(const xmlNode* node, std::string_view name, int otherwise) {
  const std::string_view digits = trim(attribute(node, name));
  std::from_chars(digits.data(), digits.data() + digits.size(), otherwise);
  return std::clamp(otherwise, -1'000'000, 1'000'000);
}

const xmlNode* child(const xmlNode* node, std::string_view name) {
  for (const xmlNode* found : Children(node)) {
    if (name_of(found) == name) return found;
  }
  return nullptr;
}

const xmlNode* first_child_if(const xmlNode* node, std::string_view name) {
  for (const xmlNode* found : Children(node)) {
    if (found->type == XML_ELEMENT_NODE) return name_of(found) == name ? found : nullptr;
  }
  return nullptr;
}

const xmlNode* root_of(const XmlTree& tree) { return tree ? xmlDocGetRootElement(tree.get()) : nullptr; }

std::string all_text(const xmlNode* node) {
  std::string joined;
  for (const xmlNode* part : Children(node)) {
    if (part->type == XML_ELEMENT_NODE) joined += name_of(part) == "br" ? "\n" : all_text(part);
    if (part->type == XML_TEXT_NODE || part->type == XML_CDATA_SECTION_NODE) joined += content_of(part);
  }
  return joined;
}

}  // namespace silt::document
