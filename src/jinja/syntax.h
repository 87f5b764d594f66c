// The tree of a parsed template.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "jinja/value.h"

namespace silt::jinja {

struct Expression {
  enum class Type : uint8_t {
    constant,     // value
    variable,     // name
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value...
    attribute,    // object; name
    subscript,    // object, key
    slice,        // object, start, stop, step
    call,         // callee, arguments
    filter,       // input, arguments; name
    test,         // input, arguments; name
    arithmetic,   // left, right; operation
    concatenate,  // left, right
    compare,      // two or more, with a label naming the test between each pair
    logical_not,  // operand
    logical_and,  // left, right
    logical_or,   // left, right
    conditional,  // condition, if true, if false
    captured,     // the text of the enclosing `set` or `filter` block
  };

  Type type;
  int line;
  std::vector<const Expression*> operands;
  std::vector<std::string> labels;  // in a call, filter or test: the keywords of the last operands
  std::string name;
  Value value;
  Operator operation = Operator::add;
};

struct Statement;

struct Block {
  std::vector<const Statement*> statements;
  // Variables that this scope assigns before it reads them. Until then they hide those passed to the template.
  std::vector<std::string> locals;
};

struct Statement {
  enum class Type : uint8_t {
    output,   // value
    branch,   // a block for each of the conditions, and perhaps one for `else`
    loop,     // target, value, perhaps a condition; a block, and perhaps one for `else`
    assign,   // target, value
    capture,  // a block, whose text gives the value, which goes to the target or without one to the output
    macro,    // target, parameters, a block
    break_loop,
    continue_loop,
  };

  struct Parameter {
    std::string name;
    const Expression* fallback = nullptr;
  };

  Type type;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  std::vector<const Expression*> conditions;
  std::vector<Block*> blocks;
  std::vector<Parameter> parameters;
};

// Owns the nodes side by side, so that no depth of tree makes their destruction recurse.
struct Tree {
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<Block> blocks;  // the first is the whole template
};

// After a failure `line` is where it was.
void parse(std::string_view source, Tree& tree, int& line);

}  // namespace silt::jinja
