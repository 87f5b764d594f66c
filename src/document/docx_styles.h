// The formatting of a docx file, which may be set directly or inherited from styles, and the numbers of its lists.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "document/xml.h"

namespace silt::document {

// The `val` of a child, as most settings have it.
std::string_view value_of(const xmlNode* parent, std::string_view name);

// Whether a switch such as <w:b/> is there and not turned off.
bool is_on(const xmlNode* setting);

class DocxStyles {
 public:
  // The tree must outlive this. It may be null.
  explicit DocxStyles(const xmlNode* root);

  // A setting of a paragraph, or null.
  const xmlNode* of_paragraph(const xmlNode* paragraph, std::string_view name) const;

  // A setting of a run, or null. With a null `paragraph`, its style is not asked.
  const xmlNode* of_run(const xmlNode* run, const xmlNode* paragraph, std::string_view name) const;

  // In lower case. Built-in styles have these names in every language.
  std::string name_of_style(const xmlNode* paragraph) const;

 private:
  const xmlNode* inherited(std::string_view style, std::string_view group, std::string_view name) const;

  struct Style {
    std::string_view name, parent;
    std::map<std::pair<std::string_view, std::string_view>, const xmlNode*> settings;  // by group and name
  };

  std::map<std::string_view, Style> styles_;
};

class DocxNumbering {
 public:
  static constexpr int levels = 9;

  // The tree must outlive this. It may be null.
  explicit DocxNumbering(const xmlNode* root);

  // Counts an item, and returns its marker: "- ", "2.1. ", "- [ ] ", or nothing.
  std::string next_marker(std::string_view list, int level);

 private:
  struct Level {
    std::string_view format, pattern;
    int start = 1;
  };

  struct List {
    std::array<Level, levels> shape;
    std::string counter;  // lists share one unless they restart
  };

  std::map<std::string_view, List> lists_;
  std::map<std::string, std::array<int, levels>> counts_;
};

}  // namespace silt::document
