#include "grammar/shapes.h"

#include <set>

#include "base/error.h"

namespace silt {
namespace {

constexpr size_t max_shapes = 20'000;
constexpr size_t max_cases = 128;  // that a negation or a condition may lead to
constexpr int deepest_probe = 3;

const SchemaNode any_value;
const Term no_value{&any_value, true};

void append(std::vector<JsonShape>& to, std::vector<JsonShape> added) {
  if (to.size() + added.size() > max_shapes) fail("the schema has too many combinations; simplify it");
  to.insert(to.end(), std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
}

void require(JsonShape& shape, std::string_view key) {
  if (!shape.requires_key(key)) shape.required.insert(std::ranges::lower_bound(shape.required, key), key);
}

size_t weight(const JsonShape& shape) {
  return 20 + (shape.values ? shape.values->size() : 0) + shape.excluded.size() + shape.patterns.size() +
         shape.nodes.size() + shape.contained.size() + shape.required.size() + shape.properties.size();
}

bool admits(SchemaNode::Link node) { return node && node->types != 0; }

}  // namespace

Terms simplified(const Terms& terms) {
  Terms result;
  std::set<Term> seen;
  for (Term term : terms) {
    while (term.node && term.node->keywords == 1 && term.node->all_of.size() == 1) term.node = term.node->all_of[0];
    if (term.node && (term.negated || term.node->keywords > 0) && seen.insert(term).second) result.push_back(term);
  }
  return result;
}

std::vector<std::string_view> JsonShape::named_keys() const {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view key) {
    if (seen.insert(key).second) keys.push_back(key);
  };
  for (const SchemaNode::Link node : nodes) {
    if (node->listed_keys) std::ranges::for_each(*node->listed_keys, add);
  }
  for (const SchemaNode::Link node : nodes) std::ranges::for_each(node->required, add);
  std::ranges::for_each(required, add);
  for (const auto& [key, term] : properties) add(key);
  return keys;
}

bool JsonShape::is_closed(bool as_arguments) const {
  const auto lists = [&](SchemaNode::Link node) {
    return node->listed_keys && (as_arguments || !node->properties.empty());
  };
  const auto asks_for_others = [](SchemaNode::Link node) {
    return admits(node->other_properties) || admits(node->unevaluated_properties) || node->key_schema ||
           !node->pattern_properties.empty();
  };
  return !has_lost_keys && std::ranges::any_of(nodes, lists) && std::ranges::none_of(nodes, asks_for_others) &&
         (key_count.min == 0 || key_count.min <= std::ssize(named_keys()));
}

Terms JsonShape::item(size_t index) const {
  Terms terms;
  SchemaNode::Link unevaluated = nullptr;  // the innermost, which evaluates the item for the others
  bool is_evaluated = false;
  for (const SchemaNode::Link node : nodes) {
    terms.push_back({index < node->first_items.size() ? node->first_items[index] : node->other_items});
    is_evaluated = is_evaluated || terms.back().node || node->contains;
    if (node->unevaluated_items) unevaluated = node->unevaluated_items;
  }
  if (!is_evaluated) terms.push_back({unevaluated});
  return simplified(terms);
}

Terms JsonShape::property(std::optional<std::string_view> key,
                          const std::function<bool(const Pattern&)>& is_found) const {
  Terms terms;
  for (const SchemaNode::Link node : nodes) {
    const size_t before = terms.size();
    if (key && node->properties.contains(*key)) terms.push_back({node->properties.at(*key)});
    for (const auto& [pattern, part] : node->pattern_properties) {
      if (is_found(*pattern)) terms.push_back({part});
    }
    if (terms.size() == before && node->other_properties) terms.push_back({node->other_properties});
  }
  for (size_t index = nodes.size(); index-- > 0 && terms.empty() && !has_lost_keys;) {
    if (nodes[index]->unevaluated_properties) terms.push_back({nodes[index]->unevaluated_properties});
  }
  for (const auto& [name, term] : properties) {
    if (name == key) terms.push_back(term);
  }
  return simplified(terms);
}

Terms Shapes::property(const JsonShape& shape, std::string_view key) {
  schema_.spend(4 + shape.nodes.size() + shape.properties.size());
  for (const SchemaNode::Link node : shape.nodes) {
    if (node->key_schema && !schema_.allows(*node->key_schema, JsonValue(key))) return {no_value};
  }
  return shape.property(key, [&](const Pattern& pattern) { return schema_.is_found(pattern, key); });
}

std::vector<JsonShape> Shapes::expand(const Terms& terms) {
  List shapes(1);
  for (const Term& term : terms) {
    if (!term.negated) shapes = narrow(std::move(shapes), term.node);
  }
  for (const Term& term : terms) {
    if (term.negated) shapes = exclude(std::move(shapes), term.node);
  }
  // Listed values are gathered, and the validator says which of them fit.
  std::set<const JsonValue*> listed;
  for (const JsonShape& shape : shapes) {
    if (shape.values) listed.insert(shape.values->begin(), shape.values->end());
  }
  std::erase_if(shapes, [](const JsonShape& shape) { return shape.values.has_value(); });
  std::erase_if(listed, [&](const JsonValue* value) {
    return std::ranges::any_of(terms,
                               [&](const Term& term) { return schema_.allows(*term.node, *value) == term.negated; });
  });
  if (!listed.empty()) shapes.push_back({.values = std::vector(listed.begin(), listed.end())});
  return shapes;
}

Shapes::List Shapes::copy(const List& shapes) {
  for (const JsonShape& shape : shapes) schema_.spend(weight(shape));
  return shapes;
}

Shapes::List Shapes::narrow(List shapes, SchemaNode::Link node) {
  schema_.spend(1);
  if (!node || node->keywords == 0) return shapes;
  List listed;
  List open;
  for (JsonShape& shape : shapes) {
    add_plain(shape, *node);
    if (prune(shape)) (shape.values ? listed : open).push_back(std::move(shape));
  }
  if (open.empty()) return listed;
  for (const SchemaNode::Link part : node->all_of) open = narrow(std::move(open), part);
  if (!node->any_of.empty()) {
    List branches;
    for (const SchemaNode::Link part : node->any_of) append(branches, narrow(copy(open), part));
    open = std::move(branches);
  }
  if (!node->one_of.empty()) open = narrow_to_one(open, *node);
  if (node->negation) open = exclude(std::move(open), node->negation);
  if (node->condition) {
    open = split(std::move(open), [&](const List& before) {
      List cases = narrow(narrow(copy(before), node->condition), node->if_met);
      append(cases, narrow(exclude(copy(before), node->condition), node->if_not_met));
      return cases;
    });
  }
  for (const auto& dependency : node->dependencies) {
    open = split(std::move(open), [&](const List& before) {
      List absent = copy(before);
      List present = copy(before);
      for (JsonShape& shape : absent) shape.properties.emplace_back(dependency.first, no_value);
      for (JsonShape& shape : present) {
        shape.types &= json_types::object;
        require(shape, dependency.first);
      }
      append(absent, narrow(std::move(present), dependency.second));
      std::erase_if(absent, [&](JsonShape& shape) { return !prune(shape); });
      return absent;
    });
  }
  append(listed, std::move(open));
  return listed;
}

void Shapes::add_plain(JsonShape& shape, const SchemaNode& node) {
  if (shape.values) {
    std::erase_if(*shape.values, [&](const JsonValue* value) { return !schema_.allows(node, *value); });
    return;
  }
  if (node.values) {
    schema_.spend(node.values->size());
    shape.values.emplace();
    for (const auto& [canonical, value] : *node.values) {
      if ((json_types::of(*value) & shape.types) != 0) shape.values->push_back(value);
    }
    return;
  }
  schema_.spend(node.required.size());
  shape.nodes.push_back(&node);
  shape.types &= node.types;
  if (node.range.low) shape.range.raise_low(*node.range.low);
  if (node.range.high) shape.range.lower_high(*node.range.high);
  shape.length.narrow(node.length);
  shape.item_count.narrow(node.item_count);
  shape.key_count.narrow(node.key_count);
  for (const Pattern* pattern : {node.pattern, node.format}) {
    if (pattern) shape.patterns.emplace_back(pattern, false);
  }
  if (node.contains) shape.contained.emplace_back(Term{node.contains}, node.contains_count);
  for (const std::string_view key : node.required) require(shape, key);
}

// Each branch, less all others.
Shapes::List Shapes::narrow_to_one(const List& shapes, const SchemaNode& node) {
  List result;
  for (size_t index = 0; index < node.one_of.size(); ++index) {
    List branch = narrow(copy(shapes), node.one_of[index]);
    const auto is_open = [](const JsonShape& shape) { return !shape.values; };
    for (size_t other = 0; other < node.one_of.size() && std::ranges::any_of(branch, is_open); ++other) {
      if (schema_.has_spent_half()) break;
      if (other != index) branch = exclude(std::move(branch), node.one_of[other]);
    }
    append(result, std::move(branch));
  }
  return result;
}

// Into the cases of a condition, unless they are too many.
Shapes::List Shapes::split(List shapes, const std::function<List(const List&)>& cases) {
  if (!schema_.has_spent_half()) {
    List result = cases(shapes);
    if (result.size() <= std::max(max_cases, shapes.size())) return result;
  }
  for (JsonShape& shape : shapes) shape.has_lost_keys = true;
  return shapes;
}

Shapes::List Shapes::exclude(List shapes, SchemaNode::Link node) {
  if (node->keywords == 0) return {};
  List result;
  for (const JsonShape& shape : shapes) {
    if (schema_.has_spent_half() || result.size() > std::max(max_cases, shapes.size())) return shapes;
    List alone = copy({shape});
    if (shape.values) {
      std::erase_if(*alone[0].values, [&](const JsonValue* value) { return schema_.allows(*node, *value); });
      if (!alone[0].values->empty()) append(result, std::move(alone));
    } else {
      append(result, narrow(alone, node).empty() ? std::move(alone) : violations(shape, *node));
    }
  }
  return result;
}

// De Morgan's laws: a case for each way in which a value can break the node.
Shapes::List Shapes::violations(const JsonShape& shape, const SchemaNode& node) {
  namespace types = json_types;
  List cases;
  const auto add = [&](unsigned of_types, const std::function<void(JsonShape&)>& change) {
    if ((shape.types & of_types) == 0) return;
    schema_.spend(weight(shape));
    JsonShape changed = shape;
    changed.types &= of_types;
    if (change) change(changed);
    if (prune(changed)) cases.push_back(std::move(changed));
  };
  const auto add_counts = [&](unsigned of_types, CountRange JsonShape::* counts, const CountRange& kept) {
    if (kept.min > 0) add(of_types, [&](JsonShape& each) { (each.*counts).narrow({.max = kept.min - 1}); });
    if (kept.max < Grammar::unbounded)
      add(of_types, [&](JsonShape& each) { (each.*counts).narrow({.min = kept.max + 1}); });
  };
  const auto add_key = [&](std::string_view key, const std::optional<Term>& demand) {
    add(types::object, [&](JsonShape& each) {
      require(each, key);
      if (demand) each.properties.emplace_back(key, *demand);
    });
  };

  if (node.values) {
    add(types::all, [&](JsonShape& each) {
      for (const auto& [canonical, value] : *node.values) {
        if (schema_.allows(node, *value)) each.excluded.push_back(value);
      }
    });
    return cases;
  }
  add(types::all & ~node.types, {});
  if (const auto& low = node.range.low) {
    add(types::number, [&](JsonShape& each) { each.range.lower_high({low->value, !low->is_exclusive}); });
  }
  if (const auto& high = node.range.high) {
    add(types::number, [&](JsonShape& each) { each.range.raise_low({high->value, !high->is_exclusive}); });
  }
  add_counts(types::string, &JsonShape::length, node.length);
  add_counts(types::array, &JsonShape::item_count, node.item_count);
  add_counts(types::object, &JsonShape::key_count, node.key_count);
  for (const Pattern* pattern : {node.pattern, node.format}) {
    if (pattern) add(types::string, [&](JsonShape& each) { each.patterns.emplace_back(pattern, true); });
  }
  for (const std::string_view key : node.required) {
    add(types::object, [&](JsonShape& each) { each.properties.emplace_back(key, no_value); });
  }
  const bool is_closed = shape.is_closed();
  const std::vector<std::string_view> named = shape.named_keys();
  schema_.spend(named.size());
  for (const auto& [key, part] : node.properties) add_key(key, Term{part, true});
  if (is_closed && node.other_properties && node.pattern_properties.empty()) {
    for (const std::string_view key : named) {
      if (!node.properties.contains(key)) add_key(key, Term{node.other_properties, true});
    }
  }
  if (node.other_items && node.first_items.empty()) {
    const Term other{node.other_items, true};
    Terms stray = shape.item(SIZE_MAX);
    stray.push_back(other);
    const bool has_tuple = std::ranges::any_of(shape.nodes, [](auto each) { return !each->first_items.empty(); });
    if (has_tuple || is_satisfiable(stray)) {
      add(types::array, [&](JsonShape& each) { each.contained.emplace_back(other, CountRange{.min = 1}); });
    }
  }
  if (node.contains && node.contains_count.min > 0) {
    const CountRange fewer{.max = node.contains_count.min - 1};
    add(types::array, [&](JsonShape& each) { each.contained.emplace_back(Term{node.contains}, fewer); });
  }

  for (const SchemaNode::Link part : node.all_of) append(cases, exclude(copy({shape}), part));
  for (const auto* branches : {&node.any_of, &node.one_of}) {
    List in_none = copy({shape});
    for (const SchemaNode::Link part : *branches) in_none = exclude(std::move(in_none), part);
    if (!branches->empty()) append(cases, std::move(in_none));
  }
  for (size_t index = 0; index < node.one_of.size() && !schema_.has_spent_half(); ++index) {
    const List in_one = narrow(copy({shape}), node.one_of[index]);
    for (size_t other = 0; other < index; ++other) append(cases, narrow(copy(in_one), node.one_of[other]));
  }
  if (node.negation) append(cases, narrow(copy({shape}), node.negation));
  if (node.condition && node.if_met) append(cases, exclude(narrow(copy({shape}), node.condition), node.if_met));
  if (node.condition && node.if_not_met)
    append(cases, exclude(exclude(copy({shape}), node.condition), node.if_not_met));

  // These have no plain negation.
  if (node.step) add(types::number, {});
  if (node.is_regex) add(types::string, {});
  if (!node.first_items.empty() || node.unevaluated_items || node.has_unique_items ||
      node.contains_count.max < Grammar::unbounded) {
    add(types::array, {});
  }
  if ((node.other_properties && node.other_properties->keywords > 0 && !is_closed) ||
      !node.pattern_properties.empty() || node.unevaluated_properties || node.key_schema ||
      !node.dependencies.empty()) {
    add(types::object, {});
  }
  return cases;
}

// Drops the types that plainly have no value. Returns whether any is left.
bool Shapes::prune(JsonShape& shape) {
  if (shape.values) return !shape.values->empty();
  if (shape.range.is_empty()) shape.types &= ~json_types::number;
  if (shape.length.is_empty()) shape.types &= ~json_types::string;
  if (shape.item_count.is_empty()) shape.types &= ~json_types::array;
  if (shape.key_count.is_empty()) shape.types &= ~json_types::object;
  schema_.spend(1 + shape.patterns.size() * shape.patterns.size());
  for (const auto& [pattern, negated] : shape.patterns) {
    if (std::ranges::count(shape.patterns, std::pair(pattern, !negated)) > 0) shape.types &= ~json_types::string;
  }
  for (size_t index = 0; index < shape.required.size() && (shape.types & json_types::object) != 0; ++index) {
    if (!is_satisfiable(property(shape, shape.required[index]))) shape.types &= ~json_types::object;
  }
  return shape.types != 0;
}

// In doubt, yes. Only a combination of terms is looked into.
bool Shapes::is_satisfiable(const Terms& terms) {
  for (const Term& term : terms) {
    if (term.negated ? term.node->keywords == 0 : term.node->types == 0) return false;
    if (term.negated && std::ranges::count(terms, Term{term.node}) > 0) return false;
  }
  if (const auto known = satisfiable_.find(terms); known != satisfiable_.end()) return known->second;
  if (terms.size() < 2 || probes_ == deepest_probe || schema_.has_spent_half()) return true;
  satisfiable_[terms] = true;
  ++probes_;
  const bool result = !expand(terms).empty();
  --probes_;
  return satisfiable_[terms] = result;
}

}  // namespace silt
