// Expands a schema's combinations into disjunctive normal form: alternatives that have only plain constraints.
//
// A negation, a oneOf's exclusion or a condition that would multiply the alternatives too far is left out, and so is
// a negation that has no plain form. The alternatives then allow too much, which the validator finds.
#pragma once

#include "grammar/schema.h"

namespace silt {

// A subschema that a value must fit, or must not.
struct Term {
  SchemaNode::Link node;
  bool negated = false;

  auto operator<=>(const Term&) const = default;
};
using Terms = std::vector<Term>;  // which all hold

// The same demands without repeats, empty subschemas and the hops of plain $refs.
Terms simplified(const Terms& terms);

struct JsonShape {
  unsigned types = json_types::all;
  std::optional<std::vector<const JsonValue*>> values;  // with these, nothing else matters
  std::vector<const JsonValue*> excluded;

  NumberRange range;
  CountRange length;
  CountRange item_count;
  CountRange key_count;
  std::vector<std::pair<const Pattern*, bool>> patterns;      // and whether each is negated
  std::vector<SchemaNode::Link> nodes;                        // whose other plain keywords hold
  std::vector<std::pair<Term, CountRange>> contained;         // items
  std::vector<std::string_view> required;                     // sorted
  std::vector<std::pair<std::string_view, Term>> properties;  // demands beyond those of the nodes
  bool has_lost_keys = false;                                 // whether a part that was left out may list further keys

  // The keys that it names, in the schema's order.
  std::vector<std::string_view> named_keys() const;
  bool requires_key(std::string_view key) const { return std::ranges::binary_search(required, key); }

  // Whether an object gets only its named keys: it lists properties, and no keyword asks for others. Empty
  // `properties` count only for a tool's arguments; elsewhere they stand for any object.
  bool is_closed(bool as_arguments = false) const;

  Terms item(size_t index) const;

  // The demands on a key's value. `is_found` tells which patterns the key matches; a key that is not named is none.
  Terms property(std::optional<std::string_view> key, const std::function<bool(const Pattern&)>& is_found) const;
};

class Shapes {
 public:
  explicit Shapes(Schema& schema) : schema_(schema) {}

  std::vector<JsonShape> expand(const Terms& terms);

  // The demands on a named key's value.
  Terms property(const JsonShape& shape, std::string_view key);

 private:
  using List = std::vector<JsonShape>;

  List copy(const List& shapes);
  List narrow(List shapes, SchemaNode::Link node);
  void add_plain(JsonShape& shape, const SchemaNode& node);
  List narrow_to_one(const List& shapes, const SchemaNode& node);
  List split(List shapes, const std::function<List(const List&)>& cases);
  List exclude(List shapes, SchemaNode::Link node);
  List violations(const JsonShape& shape, const SchemaNode& node);
  bool prune(JsonShape& shape);
  bool is_satisfiable(const Terms& terms);

  Schema& schema_;
  std::map<Terms, bool> satisfiable_;
  int probes_ = 0;  // calls of is_satisfiable() that are under way
};

}  // namespace silt
