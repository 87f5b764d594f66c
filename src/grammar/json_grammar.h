// The grammar of the JSON that fits a schema. It leaves a way to write every valid value, and it is wider than the
// schema only where the schema cannot be followed; the validator then decides. docs/structured-output.md has the rules.
#pragma once

#include "grammar/shapes.h"

namespace silt {

// A result is `nothing` if no value fits. It outlives this class and the schema.
class JsonGrammar {
 public:
  enum class Order : uint8_t { schema, any };  // of an object's properties

  // How the members of an object are written.
  struct ObjectSyntax {
    Spelling spelling;  // of keys
    Expr keys;          // all that can be written
    std::function<Expr(Expr key, const Terms& value)> member;
    Expr open;
    Expr separator;
    Expr close;
  };

  JsonGrammar(Grammar& grammar, Schema& schema, Order order);

  Expr value(const Terms& terms);

  // The same, but a string is written as it is, without quotes or escapes.
  Expr bare_value(const Terms& terms);

  // The objects that fit the root. Empty `properties` mean that a tool takes no arguments.
  Expr arguments(const ObjectSyntax& syntax);

  ObjectSyntax json_syntax();

 private:
  struct Compiled {
    std::optional<Expr> expr;
    std::optional<Expr> recursion;  // stands for it within itself
  };

  Expr any_value();
  Expr of_shape(const JsonShape& shape, unsigned types);
  Expr strings(const Terms& terms, Spelling spelling);
  Expr characters(const JsonShape& shape, Spelling spelling);
  Expr pattern(const Pattern& of, Spelling spelling, bool negated);
  Expr array(const JsonShape& shape);
  Expr object(const JsonShape& shape, const ObjectSyntax& syntax, bool is_closed);
  Expr other_members(const JsonShape& shape, const ObjectSyntax& syntax, const std::vector<std::string_view>& named);

  Grammar& grammar_;
  Schema& schema_;
  Shapes shapes_;
  Order order_;
  std::array<Expr, 2> any_character_;  // by spelling
  std::map<Terms, Compiled> compiled_;
  std::map<std::tuple<const Pattern*, Spelling, bool>, Expr> patterns_;
  int depth_ = 0;
};

}  // namespace silt
