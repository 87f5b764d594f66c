#include "grammar/schema.h"

#include <charconv>

#include "base/error.h"
#include "grammar/string_formats.h"

namespace silt {
namespace {

using Kind = JsonValue::Kind;

constexpr int deepest_combination = 32;

unsigned read_type(const JsonValue& name) {
  namespace types = json_types;
  static const std::map<std::string_view, unsigned> known = {
      {"null", types::null},     {"boolean", types::boolean}, {"integer", types::integer}, {"number", types::number},
      {"string", types::string}, {"array", types::array},     {"object", types::object}};
  const auto found = known.find(name.string());
  if (found == known.end()) fail("the schema has the unknown type {}", printable(name.dump()));
  return found->second;
}

std::string percent_decoded(std::string_view written) {
  std::string decoded;
  for (size_t at = 0; at < written.size(); ++at) {
    uint8_t byte = written[at];
    const char* digits = written.data() + at + 1;
    if (byte == '%' && at + 2 < written.size()) at += std::from_chars(digits, digits + 2, byte, 16).ptr - digits;
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

// RFC 6901.
const JsonValue* follow_pointer(const JsonValue* target, std::string_view pointer) {
  for (size_t at = 1, end = 0; target && at <= pointer.size(); at = end + 1) {
    end = std::min(pointer.find('/', at), pointer.size());
    std::string step;
    for (; at < end; ++at)
      step += pointer[at] == '~' && at + 1 < end ? (pointer[++at] == '1' ? '/' : '~') : pointer[at];
    size_t index = SIZE_MAX;
    std::from_chars(step.data(), step.data() + step.size(), index);
    target = index < target->items().size() ? &target->items()[index] : target->find(step);
  }
  return target;
}

}  // namespace

// Reads the subschemas that can be reached from the root.
class Schema::Reader {
 public:
  explicit Reader(Schema& schema) : schema_(schema) {
    const std::string_view draft = schema.source_["$schema"].string();
    ignores_beside_ref_ = draft.find("/draft-0") != std::string_view::npos;
    id_keyword_ = draft.find("/draft-04") != std::string_view::npos ? "id" : "$id";
  }

  void read() {
    find_names(schema_.source_, schema_.source_);
    link(schema_.source_);
    while (!unread_.empty()) {
      const auto [source, node] = unread_.back();
      unread_.pop_back();
      read_node(*source, *node);
    }
    for (const SchemaNode& node : schema_.nodes_) height(&node, 0);
  }

 private:
  using Link = SchemaNode::Link;

  // `outer` is the nearest enclosing subschema with an address of its own.
  void find_names(const JsonValue& part, const JsonValue& outer) {
    const std::string_view id = part[id_keyword_].string();
    const JsonValue& resource = id.empty() || id.starts_with('#') ? outer : part;
    if (&resource == &part && !id.empty()) named_.try_emplace(std::string(id.substr(0, id.find('#'))), &part);
    const std::string_view anchor = id.starts_with('#') ? id.substr(1) : part["$anchor"].string();
    if (!anchor.empty()) anchors_.try_emplace({&resource, std::string(anchor)}, &part);
    if (part.find("$ref")) resources_[&part] = &resource;
    for (const JsonValue& item : part.items()) find_names(item, resource);
    for (const JsonValue::Member& member : part.members()) find_names(member.value, resource);
  }

  const JsonValue& follow(const JsonValue& referrer) {
    const std::string reference(referrer["$ref"].string());
    const auto named = [&](const std::string& name) { return named_.contains(name) ? named_[name] : nullptr; };
    const size_t mark = std::min(reference.find('#'), reference.size());
    const std::string address = reference.substr(0, mark);
    const std::string fragment = percent_decoded(reference.substr(std::min(mark + 1, reference.size())));
    const JsonValue* resource = address.empty() ? resources_[&referrer] : named(address);
    if (const std::string_view base = (*resources_[&referrer])[id_keyword_].string(); !resource) {
      resource = named(text("{}{}", base.substr(0, base.rfind('/') + 1), address));
    }
    const bool is_pointer = fragment.empty() || fragment[0] == '/';
    const JsonValue* target = is_pointer ? follow_pointer(resource, fragment) : anchors_[{resource, fragment}];
    // Generators put ids on subschemas and still point from the root.
    if (!target && is_pointer && address.empty()) target = follow_pointer(&schema_.source_, fragment);
    if (!target) fail("the $ref '{}' does not point into the schema", printable(reference));
    return *target;
  }

  Link link(const JsonValue& part) {
    if (!part.is(Kind::object) && !part.is(Kind::boolean)) {
      fail("a schema must be an object or a boolean, not {}", printable(part.dump()));
    }
    const auto [known, is_new] = links_.try_emplace(&part);
    if (is_new) unread_.emplace_back(&part, known->second = &schema_.nodes_.emplace_back());
    return known->second;
  }

  std::vector<Link> links(const JsonValue& list) {
    std::vector<Link> linked;
    for (const JsonValue& part : list.items()) linked.push_back(link(part));
    return linked;
  }

  const Pattern* pattern(std::string_view source) {
    const auto [known, is_new] = schema_.patterns_.try_emplace(std::string(source), source);
    if (is_new) schema_.spend(4 * known->second.size());
    return &known->second;
  }

  // The keywords of one subschema. Null counts as missing, as generators write it.
  struct Keywords {
    const JsonValue& source;
    SchemaNode& node;

    const JsonValue* find(const char* keyword) const {
      const JsonValue& found = source[keyword];
      node.keywords += found.is_null() ? 0 : 1;
      return found.is_null() ? nullptr : &found;
    }

    const JsonValue& get(const char* keyword, Kind kind) const {
      const JsonValue* found = find(keyword);
      if (found && !found->is(kind)) fail("the schema's '{}' must be of type {}", keyword, JsonValue::name_of(kind));
      return source[keyword];
    }

    CountRange counts(const char* min, const char* max, int usual_min = 0) const {
      const auto count = [&](const char* keyword, int otherwise) {
        const JsonValue& value = get(keyword, Kind::number);
        return value.is_null() ? otherwise
                               : static_cast<int>(std::clamp<double>(value.number(), 0, Grammar::unbounded));
      };
      return {std::min(count(min, usual_min), Grammar::unbounded - 1), count(max, Grammar::unbounded)};
    }
  };

  Link link(const Keywords& keywords, const char* keyword) {
    const JsonValue* found = keywords.find(keyword);
    return found ? link(*found) : nullptr;
  }

  void read_node(const JsonValue& source, SchemaNode& node) {
    const Keywords keywords{source, node};
    if (source == JsonValue(false)) node = {.keywords = 1, .types = 0};
    if (!keywords.get("$ref", Kind::string).is_null()) {
      node.all_of.push_back(link(follow(source)));
      if (ignores_beside_ref_) return;
    }
    for (const char* keyword : {"$dynamicRef", "$recursiveRef"}) {
      if (source.find(keyword)) fail("the schema keyword '{}' is not supported; use $ref", keyword);
    }
    read_values(keywords, node);
    read_number(keywords, node);
    read_string(keywords, node);
    read_array(keywords, node);
    read_object(keywords, node);
    for (const Link part : links(keywords.get("allOf", Kind::array))) node.all_of.push_back(part);
    node.any_of = links(keywords.get("anyOf", Kind::array));
    node.one_of = links(keywords.get("oneOf", Kind::array));
    if (source["anyOf"] == JsonValue::array() || source["oneOf"] == JsonValue::array()) node.types = 0;
    node.negation = link(keywords, "not");
    node.condition = link(keywords, "if");
    node.if_met = link(keywords, "then");
    node.if_not_met = link(keywords, "else");
  }

  static void read_values(const Keywords& keywords, SchemaNode& node) {
    if (const JsonValue* type = keywords.find("type")) {
      node.types = type->is(Kind::array) ? 0 : read_type(*type);
      for (const JsonValue& name : type->items()) node.types |= read_type(name);
    }
    if (const JsonValue& listed = keywords.get("enum", Kind::array); !listed.is_null()) {
      node.values.emplace();
      for (const JsonValue& value : listed.items()) node.values->try_emplace(canonical_text(value), &value);
    }
    if (const JsonValue* only = keywords.source.find("const")) {
      ++node.keywords;
      const bool fits = !node.values || node.values->contains(canonical_text(*only));
      node.values.emplace();
      if (fits) node.values->emplace(canonical_text(*only), only);
    }
  }

  static void read_number(const Keywords& keywords, SchemaNode& node) {
    const auto bounds = [&](const char* inclusive, const char* exclusive) {
      std::vector<Bound> found;
      const JsonValue& flag = keywords.source[exclusive];  // as in draft 4
      for (const char* keyword : {inclusive, exclusive}) {
        if (keyword == exclusive && flag.is(Kind::boolean)) continue;
        const JsonValue& value = keywords.get(keyword, Kind::number);
        if (!value.is_null()) found.push_back({Decimal::parse(value.dump()), keyword == exclusive || flag.is_true()});
      }
      return found;
    };
    for (const Bound& bound : bounds("minimum", "exclusiveMinimum")) node.range.raise_low(bound);
    for (const Bound& bound : bounds("maximum", "exclusiveMaximum")) node.range.lower_high(bound);
    if (const JsonValue& step = keywords.get("multipleOf", Kind::number); !step.is_null()) {
      node.step = Decimal::parse(step.dump());
      if (*node.step <= Decimal() || node.step->digits.size() > Decimal::max_scaled_digits) {
        fail("the schema's 'multipleOf' must be above 0 and have at most {} digits", Decimal::max_scaled_digits);
      }
    }
  }

  // A format yields to listed values, and to a pattern that none of its strings match: Zod's "time" has no offset.
  void read_string(const Keywords& keywords, SchemaNode& node) {
    node.length = keywords.counts("minLength", "maxLength");
    if (const JsonValue& own = keywords.get("pattern", Kind::string); !own.is_null())
      node.pattern = pattern(own.string());
    const std::string format = format_pattern(keywords.source["format"].string());
    node.is_regex = keywords.source["format"].string() == "regex";
    if (node.is_regex || !format.empty()) ++node.keywords;
    if (format.empty() || node.values) return;
    node.format = pattern(format);
    if (!node.pattern) return;
    const auto [overlaps, is_new] = overlaps_.try_emplace({node.pattern, node.format});
    if (is_new) {
      Grammar& grammar = schema_.grammar_;
      const auto texts = [&](const Pattern* of) {
        return of->compile(grammar, Spelling::bare, Pattern::Use::requiring);
      };
      overlaps->second = grammar.viable(grammar.all_of({texts(node.pattern), texts(node.format)})) != Expr::nothing;
    }
    if (!overlaps->second) node.format = nullptr;
  }

  void read_array(const Keywords& keywords, SchemaNode& node) {
    const bool is_tuple = keywords.source["items"].is(Kind::array);  // as before draft 2020-12
    node.first_items = links(keywords.get(is_tuple ? "items" : "prefixItems", Kind::array));
    node.other_items = link(keywords, is_tuple ? "additionalItems" : "items");
    node.unevaluated_items = link(keywords, "unevaluatedItems");
    node.item_count = keywords.counts("minItems", "maxItems");
    node.contains = link(keywords, "contains");
    node.contains_count = keywords.counts("minContains", "maxContains", 1);
    node.has_unique_items = keywords.get("uniqueItems", Kind::boolean).is_true();
  }

  static std::vector<std::string_view> read_keys(const JsonValue& list) {
    if (list.items().size() > max_properties) fail("the schema requires more than {} properties", max_properties);
    std::vector<std::string_view> keys;
    for (const JsonValue& key : list.items()) {
      if (!key.is(Kind::string)) fail("the schema requires {}, which is no property's name", printable(key.dump()));
      keys.push_back(key.string());
    }
    return keys;
  }

  void read_object(const Keywords& keywords, SchemaNode& node) {
    const JsonValue& properties = keywords.get("properties", Kind::object);
    if (properties.members().size() > max_properties) {
      fail("the schema has an object with more than {} properties", max_properties);
    }
    if (!properties.is_null()) node.listed_keys.emplace();
    for (const auto& [key, part] : properties.members()) {
      if (node.properties.insert_or_assign(key, link(part)).second) node.listed_keys->push_back(key);
    }
    for (const auto& [key, part] : keywords.get("patternProperties", Kind::object).members()) {
      node.pattern_properties.emplace_back(pattern(key), link(part));
    }
    node.other_properties = link(keywords, "additionalProperties");
    node.unevaluated_properties = link(keywords, "unevaluatedProperties");
    node.key_schema = link(keywords, "propertyNames");
    node.key_count = keywords.counts("minProperties", "maxProperties");
    node.required = read_keys(keywords.get("required", Kind::array));
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const auto& [key, part] : keywords.get(keyword, Kind::object).members()) {
        if (part.is(Kind::array)) schema_.nodes_.push_back({.keywords = 1, .required = read_keys(part)});
        node.dependencies.emplace_back(key, part.is(Kind::array) ? &schema_.nodes_.back() : link(part));
      }
    }
  }

  // The longest chain of subschemas that apply to the same value. A loop among them would never end.
  int height(Link node, int depth) {
    if (!node) return 0;
    if (depth + heights_[node] > deepest_combination) {
      fail("the schema's $ref, allOf, anyOf and oneOf nest or loop more than {} deep", deepest_combination);
    }
    if (heights_[node] > 0) return heights_[node];
    std::vector<Link> parts{node->negation, node->condition, node->if_met, node->if_not_met};
    for (const auto* list : {&node->all_of, &node->any_of, &node->one_of})
      parts.insert(parts.end(), list->begin(), list->end());
    for (const auto& [key, part] : node->dependencies) parts.push_back(part);
    int highest = 0;
    for (const Link part : parts) highest = std::max(highest, height(part, depth + 1));
    return heights_[node] = highest + 1;
  }

  Schema& schema_;
  bool ignores_beside_ref_;  // as drafts up to 7 do
  const char* id_keyword_;
  std::map<std::string, const JsonValue*> named_;
  std::map<std::pair<const JsonValue*, std::string>, const JsonValue*> anchors_;  // by resource and name
  std::map<const JsonValue*, const JsonValue*> resources_;                        // of each $ref
  std::map<const JsonValue*, SchemaNode*> links_;
  std::vector<std::pair<const JsonValue*, SchemaNode*>> unread_;
  std::map<std::pair<const Pattern*, const Pattern*>, bool> overlaps_;
  std::map<Link, int> heights_;
};

Schema::Schema(JsonValue source) : source_(std::move(source)) {
  const size_t size = source_.dump().size();
  if (size > max_bytes) fail("the schema is larger than {}", human_bytes(max_bytes));
  budget_ = std::min<size_t>(200'000 + 100 * size, 20'000'000);
  Reader(*this).read();
}

void Schema::spend(size_t steps) {
  spent_ += steps;
  if (spent_ > budget_) fail("the schema has too many combinations; simplify it");
}

}  // namespace silt
