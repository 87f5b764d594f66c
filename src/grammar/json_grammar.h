// The grammar of the JSON that fits a schema. It may be narrower than the schema but is never wider: white space and
// digits are bounded, and an object that lists its properties has no others. docs/server.md lists the keywords.
#pragma once

#include <memory>

#include "grammar/pattern.h"
#include "grammar/schema.h"

namespace silt {

// Fails, naming it, for a keyword that cannot be enforced.
class JsonGrammar {
 public:
  enum class Order : uint8_t { schema, any };  // of an object's properties

  struct Member {
    std::string name;
    const JsonValue* schema;
    bool required;
  };

  JsonGrammar(Grammar& grammar, Schema& schema, Order order) : grammar_(grammar), schema_(schema), order_(order) {}

  // `part` is within the schema's root.
  Expr value(const JsonValue& part);

  // The same followed by a line break and `end`, but a string is written bare. `end` is a tag, as in </a>.
  Expr bare_value(const JsonValue& part, const std::string& end);

  // The properties of one of a schema's alternatives. Nothing if it does not list them.
  std::optional<std::vector<Member>> members(const JsonValue& alternative);

  // Each part once at most, and the required ones once, in any order; then `end`.
  Expr in_any_order(const std::vector<Expr>& parts, const std::vector<Member>& members, Expr separator, Expr end);

  Expr space();

 private:
  struct Compiled {
    std::optional<Expr> expr;
    std::optional<Expr> recursion;  // stands for it within itself
    std::shared_ptr<Expr> body;     // of that rule, which outlives this class
  };

  Expr any_value();
  Expr plain(const JsonValue& alternative, bool with_strings = true);
  Expr of_types(const JsonValue& alternative, bool with_strings);
  std::vector<JsonValue> fitting_values(const JsonValue& alternative);
  Expr string(const JsonValue& alternative);
  Expr bare_string(const JsonValue& alternative, const std::string& end);
  Expr array(const JsonValue& alternative);
  Expr object(const JsonValue& alternative);
  Expr comma();
  Expr colon();
  Expr list(Expr item, int least, int most);

  Grammar& grammar_;
  Schema& schema_;
  Order order_;
  std::map<std::string, Compiled> compiled_;  // by the schema's text
  int depth_ = 0;
};

}  // namespace silt
