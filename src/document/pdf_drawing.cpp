#include "document/pdf_drawing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "document/script.h"
#include "document/xml.h"

namespace silt::document {
namespace {

constexpr size_t max_drawing_work = 200'000'000;  // bytes of path data, since <use> can repeat it
constexpr size_t work_of_element = 50;

// Cairo writes no exponents.
std::vector<double> decimals_in(std::string_view list) {
  std::vector<double> numbers;
  for (size_t at = 0; at < list.size(); ++at) {
    if (!is_digit(list[at])) continue;
    const double sign = at > 0 && list[at - 1] == '-' ? -1 : 1;
    double value = 0;
    for (; at < list.size() && is_digit(list[at]); ++at) value = 10 * value + (list[at] - '0');
    if (at < list.size() && list[at] == '.') {
      double divisor = 1;
      for (++at; at < list.size() && is_digit(list[at]); ++at) {
        divisor *= 10;
        value += (list[at] - '0') / divisor;
      }
    }
    numbers.push_back(sign * value);
  }
  return numbers;
}

double decimal_attribute(const xmlNode* node, std::string_view name) {
  const std::vector<double> numbers = decimals_in(attribute(node, name));
  return numbers.empty() ? 0 : numbers.front();
}

// An affine transform, with the names that SVG gives its parts.
struct Transform {
  double a = 1, b = 0, c = 0, d = 1, e = 0, f = 0;

  std::array<double, 2> of(double x, double y) const { return {a * x + c * y + e, b * x + d * y + f}; }

  Transform after(const Transform& inner) const {
    const auto [x, y] = of(inner.e, inner.f);
    return {a * inner.a + c * inner.b,
            b * inner.a + d * inner.b,
            a * inner.c + c * inner.d,
            b * inner.c + d * inner.d,
            x,
            y};
  }
};

// Cairo writes either matrix() or translate().
Transform transform_of(const xmlNode* node) {
  const std::vector<double> parts = decimals_in(attribute(node, "transform"));
  if (parts.size() == 6) return {parts[0], parts[1], parts[2], parts[3], parts[4], parts[5]};
  return parts.size() == 2 ? Transform{.e = parts[0], .f = parts[1]} : Transform{};
}

std::string without_pictures(std::string_view svg) {
  std::string rest;
  for (size_t start = svg.find("\"data:"); start != svg.npos; start = svg.find("\"data:")) {
    rest += svg.substr(0, start + 1);
    svg.remove_prefix(std::min(svg.find('"', start + 1), svg.size()));
  }
  return rest.append(svg);
}

// A depth-first walk in painting order. Clips and masks are not applied.
class DrawingReader {
 public:
  DrawingReader(const xmlNode* root, const std::string& source) : source_(source) {
    index(root);
    pending_.emplace_back(root, Transform{});
  }

  Drawing read() {
    while (!pending_.empty()) {
      const auto [node, outer] = pending_.back();
      pending_.pop_back();
      work_ += work_of_element + attribute(node, "d").size();
      if (work_ > max_drawing_work) fail("{} holds too large a drawing; leave that page out", source_);
      visit(node, outer.after(transform_of(node)));
    }
    return std::move(drawing_);
  }

 private:
  void index(const xmlNode* node) {
    if (has_attribute(node, "id")) by_id_[attribute(node, "id")] = node;
    for (const xmlNode* part : Children(node)) index(part);
  }

  // "#id" or "url(#id)".
  const xmlNode* target_of(std::string_view reference) const {
    const std::string_view id = reference.substr(reference.find('#') + 1);
    const auto found = by_id_.find(id.substr(0, id.find(')')));
    return found == by_id_.end() ? nullptr : found->second;
  }

  // Each blend, such as a highlight's, refers twice to all that lies below it.
  void follow(std::string_view reference, const Transform& transform) {
    const xmlNode* target = target_of(reference);
    const std::array place{std::round(transform.e), std::round(transform.f)};
    if (target != nullptr && followed_.emplace(target, place).second) pending_.emplace_back(target, transform);
  }

  void visit(const xmlNode* node, const Transform& transform) {
    const std::string_view name = name_of(node);
    const double x = decimal_attribute(node, "x");
    const double y = decimal_attribute(node, "y");
    if (attribute(node, "fill-opacity") == "0" || attribute(node, "stroke-opacity") == "0") return;
    if (name == "svg" || name == "g") {
      std::vector<const xmlNode*> parts;
      for (const xmlNode* part : Children(node)) parts.push_back(part);
      for (const xmlNode* part : std::views::reverse(parts)) pending_.emplace_back(part, transform);
      for (const xmlNode* input : Children(target_of(attribute(node, "filter")))) {
        follow(attribute(input, "href"), transform);  // a blend's source, and then what lies below it
      }
    } else if (name == "use" && attribute(node, "href").starts_with("#glyph")) {
      const auto [left, baseline] = transform.of(x, y);
      if (std::isfinite(left + baseline)) drawing_.glyphs.push_back({left, baseline, ++order_});
    } else if (name == "use") {
      follow(attribute(node, "href"), transform.after({.e = x, .f = y}));
    } else if (name == "rect") {
      add_shape(std::array{x, y, x + decimal_attribute(node, "width"), y + decimal_attribute(node, "height")}, 0,
                transform);
    } else if (name == "path") {
      const double pen = decimal_attribute(node, "stroke-width");
      for (const auto subpath : std::views::split(attribute(node, "d"), 'M')) {
        add_shape(decimals_in({subpath.begin(), subpath.end()}), pen, transform);
      }
    }
  }

  // `points` are pairs of x and y. A pen widens the shape across its length.
  void add_shape(std::span<const double> points, double pen, const Transform& transform) {
    if (points.size() < 4) return;
    Drawing::Shape box{HUGE_VAL, HUGE_VAL, -HUGE_VAL, -HUGE_VAL, ++order_};
    for (size_t at = 0; at + 1 < points.size(); at += 2) {
      const auto [x, y] = transform.of(points[at], points[at + 1]);
      box = {std::min(box.left, x), std::min(box.top, y), std::max(box.right, x), std::max(box.bottom, y), box.order};
    }
    const double half = pen * std::sqrt(std::abs(transform.a * transform.d - transform.b * transform.c)) / 2;
    const bool is_level = box.right - box.left > box.bottom - box.top;
    (is_level ? box.top : box.left) -= half;
    (is_level ? box.bottom : box.right) += half;
    if (std::isfinite(box.left + box.top + box.right + box.bottom)) drawing_.shapes.push_back(box);
  }

  const std::string& source_;
  std::map<std::string_view, const xmlNode*> by_id_;
  std::vector<std::pair<const xmlNode*, Transform>> pending_;
  std::set<std::pair<const xmlNode*, std::array<double, 2>>> followed_;
  Drawing drawing_;
  int order_ = 0;
  size_t work_ = 0;
};

}  // namespace

Drawing read_drawing(std::string_view svg, const std::string& source) {
  const XmlTree tree = parse_xml(without_pictures(svg), source);
  return DrawingReader(root_of(tree), source).read();
}

}  // namespace silt::document
