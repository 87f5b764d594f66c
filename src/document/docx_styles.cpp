#include "document/docx_styles.h"

#include <algorithm>
#include <utility>

#include "document/inline_text.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr int max_style_ancestors = 20;
constexpr size_t max_marker_bytes = 40;

std::string roman_numeral(int number) {
  constexpr auto digits = std::to_array<std::pair<int, std::string_view>>(
      {{100, "c"}, {90, "xc"}, {50, "l"}, {40, "xl"}, {10, "x"}, {9, "ix"}, {5, "v"}, {4, "iv"}, {1, "i"}});
  std::string numeral;
  for (const auto& [value, letters] : digits) {
    for (; number >= value; number -= value) numeral += letters;
  }
  return numeral;
}

std::string format_number(int number, std::string_view format) {
  std::string label = std::to_string(number);
  if (format.ends_with("Letter") && number >= 1 && number <= 26) label = std::string(1, 'a' + number - 1);
  if (format.ends_with("Roman") && number >= 1 && number < 400) label = roman_numeral(number);
  for (char& letter : label) letter -= format.starts_with("upper") && letter >= 'a' ? 'a' - 'A' : 0;
  return label;
}

}  // namespace

std::string_view value_of(const xmlNode* parent, std::string_view name) {
  return attribute(child(parent, name), "val");
}

bool is_on(const xmlNode* setting) {
  const std::string_view value = attribute(setting, "val");
  return setting && value != "0" && value != "false" && value != "off";
}

DocxStyles::DocxStyles(const xmlNode* root) {
  for (const xmlNode* node : Children(root)) {
    if (attribute(node, "styleId").empty()) continue;
    Style& style =
        styles_[attribute(node, "styleId")] = {value_of(node, "name").substr(0, 100), value_of(node, "basedOn")};
    for (const std::string_view group : {"pPr", "rPr"}) {
      for (const xmlNode* setting : Children(child(node, group))) style.settings[{group, name_of(setting)}] = setting;
    }
  }
}

const xmlNode* DocxStyles::inherited(std::string_view style, std::string_view group, std::string_view name) const {
  for (int step = 0; step < max_style_ancestors; ++step) {
    const auto found = styles_.find(style);
    if (found == styles_.end()) break;
    const auto setting = found->second.settings.find({group, name});
    if (setting != found->second.settings.end()) return setting->second;
    style = found->second.parent;
  }
  return nullptr;
}

const xmlNode* DocxStyles::of_paragraph(const xmlNode* paragraph, std::string_view name) const {
  const xmlNode* settings = first_child_if(paragraph, "pPr");
  const xmlNode* direct = child(settings, name);
  return direct ? direct : inherited(value_of(settings, "pStyle"), "pPr", name);
}

const xmlNode* DocxStyles::of_run(const xmlNode* run, const xmlNode* paragraph, std::string_view name) const {
  const xmlNode* settings = first_child_if(run, "rPr");
  const xmlNode* found = child(settings, name);
  if (!found) found = inherited(value_of(settings, "rStyle"), "rPr", name);
  if (found) return found;
  return inherited(attribute(first_child_if(first_child_if(paragraph, "pPr"), "pStyle"), "val"), "rPr", name);
}

std::string DocxStyles::name_of_style(const xmlNode* paragraph) const {
  const auto found = styles_.find(value_of(first_child_if(paragraph, "pPr"), "pStyle"));
  return found == styles_.end() ? "" : ascii_lower(found->second.name);
}

DocxNumbering::DocxNumbering(const xmlNode* root) {
  const auto level_of = [](const xmlNode* node) {
    return std::clamp(number_attribute(node, "ilvl", 0), 0, levels - 1);
  };
  const auto read_level = [](const xmlNode* node) {
    return Level{value_of(node, "numFmt"), value_of(node, "lvlText"), number_attribute(child(node, "start"), "val", 1)};
  };
  std::map<std::string_view, std::array<Level, levels>> shapes;
  for (const xmlNode* node : Children(root)) {
    if (name_of(node) == "abstractNum") {
      for (const xmlNode* level : Children(node)) {
        if (name_of(level) == "lvl") shapes[attribute(node, "abstractNumId")][level_of(level)] = read_level(level);
      }
    } else if (name_of(node) == "num") {
      const std::string_view shape = value_of(node, "abstractNumId");
      List& list = lists_[attribute(node, "numId")] = {shapes[shape], std::string(shape)};
      for (const xmlNode* change : Children(node)) {
        if (name_of(change) != "lvlOverride") continue;
        Level& level = list.shape[level_of(change)];
        if (child(change, "lvl")) level = read_level(child(change, "lvl"));
        level.start = number_attribute(child(change, "startOverride"), "val", level.start);
        list.counter = "list " + std::string(attribute(node, "numId"));
      }
    }
  }
}

std::string DocxNumbering::next_marker(std::string_view list, int level) {
  const auto found = lists_.find(list);
  if (found == lists_.end()) return "- ";
  const std::array<Level, levels>& shape = found->second.shape;
  std::array<int, levels>& counts = counts_[found->second.counter];
  ++counts[level];
  std::fill(counts.begin() + level + 1, counts.end(), 0);
  const std::string_view pattern = trim(shape[level].pattern);
  if (shape[level].format == "none" || (pattern.empty() && shape[level].format == "bullet")) return {};
  if (shape[level].format == "bullet" || pattern.empty() || pattern.size() > max_marker_bytes) {
    return "- " + std::string(tick_box(first_code(pattern)));
  }
  std::string marker;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const int place = pattern[at] == '%' && at + 1 < pattern.size() ? pattern[at + 1] - '1' : -1;
    if (place < 0 || place >= levels) {
      marker += pattern[at];
      continue;
    }
    marker += format_number(shape[place].start + std::max(counts[place], 1) - 1, shape[place].format);
    ++at;
  }
  return marker.size() > max_marker_bytes ? "- " : marker + " ";
}

}  // namespace silt::document
