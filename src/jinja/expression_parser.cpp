#include "jinja/expression_parser.h"

#include <algorithm>

#include "base/error.h"
#include "jinja/json.h"

namespace silt::jinja {

using Type = Expression::Type;

const Token& ExpressionParser::peek(size_t ahead) {
  line_ = tokens_[at_].line;
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  if (token.type != Token::Type::end) ++at_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::name || token.type == Token::Type::symbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail("expected '{}', not '{}'", word, printable(peek().text));
}

const std::string& ExpressionParser::expect(Token::Type type, std::string_view description) {
  if (peek().type != type) fail("expected {}, not '{}'", description, printable(peek().text));
  return next().text;
}

Expression* ExpressionParser::make(Type type, std::vector<const Expression*> operands) {
  return &tree_.expressions.emplace_back(Expression{type, line_, std::move(operands)});
}

Expression* ExpressionParser::constant(Value value) {
  Expression* node = make(Type::constant);
  node->value = std::move(value);
  return node;
}

Expression* ExpressionParser::tuple_of(Rule item) {
  Expression* first = (this->*item)();
  if (!at(",")) return first;
  Expression* tuple = make(Type::tuple, {first});
  while (accept(",") && !at(")") && peek().type != Token::Type::close) tuple->operands.push_back((this->*item)());
  return tuple;
}

Expression* ExpressionParser::target() {
  const Nested nested(depth_, max_nesting);
  if (accept("(")) {
    Expression* inner = tuple_of(&ExpressionParser::target);
    expect(")");
    return inner;
  }
  Expression* node = peek().type == Token::Type::name ? primary() : nullptr;
  if (!node || node->type != Type::variable) fail("expected the name of a variable");
  if (accept(".")) {
    node = make(Type::attribute, {node});
    node->name = expect(Token::Type::name, "a name");
  }
  return node;
}

Expression* ExpressionParser::expression() {
  const Nested nested(depth_, max_nesting);
  Expression* node = disjunction();
  while (accept("if"))
    node = make(Type::conditional, {disjunction(), node, accept("else") ? expression() : constant({})});
  return node;
}

Expression* ExpressionParser::disjunction() {
  Expression* node = conjunction();
  while (accept("or")) node = make(Type::logical_or, {node, conjunction()});
  return node;
}

Expression* ExpressionParser::conjunction() {
  Expression* node = negation();
  while (accept("and")) node = make(Type::logical_and, {node, negation()});
  return node;
}

Expression* ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(depth_, max_nesting);
  return make(Type::logical_not, {negation()});
}

std::string_view ExpressionParser::accept_comparison() {
  for (const std::string_view word : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
    if (accept(word)) return word;
  }
  return at("in", 1) && accept("not") && accept("in") ? "not in" : "";
}

Expression* ExpressionParser::comparison() {
  Expression* first = sum();
  Expression* chain = nullptr;
  for (std::string_view word = accept_comparison(); !word.empty(); word = accept_comparison()) {
    if (!chain) chain = make(Type::compare, {first});
    chain->labels.emplace_back(word);
    chain->operands.push_back(sum());
  }
  return chain ? chain : first;
}

Expression* ExpressionParser::arithmetic(Operator operation, const Expression* left, const Expression* right) {
  Expression* node = make(Type::arithmetic, {left, right});
  node->operation = operation;
  return node;
}

Expression* ExpressionParser::sum() {
  Expression* node = concatenation();
  while (at("+") || at("-")) {
    const Operator operation = next().text == "+" ? Operator::add : Operator::subtract;
    node = arithmetic(operation, node, concatenation());
  }
  return node;
}

Expression* ExpressionParser::concatenation() {
  Expression* node = product();
  while (accept("~")) node = make(Type::concatenate, {node, product()});
  return node;
}

Expression* ExpressionParser::product() {
  for (Expression* node = filtered();;) {
    if (accept("*")) {
      node = arithmetic(Operator::multiply, node, filtered());
    } else if (accept("/")) {
      node = arithmetic(Operator::divide, node, filtered());
    } else if (accept("//")) {
      node = arithmetic(Operator::floor_divide, node, filtered());
    } else if (accept("%")) {
      node = arithmetic(Operator::modulo, node, filtered());
    } else {
      return node;
    }
  }
}

Expression* ExpressionParser::filtered() {
  for (Expression* node = signed_operand();;) {
    if (accept("|")) {
      node = filter(node);
    } else if (accept("is")) {
      node = accept("not") ? make(Type::logical_not, {test(node)}) : test(node);
    } else {
      return node;
    }
  }
}

Expression* ExpressionParser::signed_operand() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nested nested(depth_, max_nesting);
  // A product keeps the sign of zero, and subtracting 0 first refuses the strings and lists that a product would
  // repeat.
  const Expression* sign = constant(Value::of_integer(next().text == "-" ? -1 : 1));
  const Expression* operand = arithmetic(Operator::subtract, signed_operand(), constant(Value::of_integer(0)));
  return arithmetic(Operator::multiply, sign, operand);
}

Expression* ExpressionParser::postfix(Expression* object) {
  while (true) {
    if (accept("[")) {
      object = subscript(object);
    } else if (accept("(")) {
      object = arguments(make(Type::call, {object}));
    } else if (!accept(".")) {
      return object;
    } else if (peek().type == Token::Type::number) {
      object = make(Type::subscript, {object, number()});
    } else {
      object = make(Type::attribute, {object});
      object->name = expect(Token::Type::name, "a name");
    }
  }
}

Expression* ExpressionParser::subscript(const Expression* object) {
  const auto bound = [&] { return at(":") || at("]") ? constant(Value::none()) : expression(); };
  Expression* node = make(Type::subscript, {object, at(":") ? bound() : expression()});
  if (accept(":")) {
    node->type = Type::slice;
    node->operands.push_back(bound());
    node->operands.push_back(accept(":") ? bound() : constant(Value::none()));
  }
  expect("]");
  return node;
}

Expression* ExpressionParser::filter(const Expression* input) {
  Expression* node = make(Type::filter, {input});
  node->name = expect(Token::Type::name, "the name of a filter");
  return accept("(") ? arguments(node) : node;
}

Expression* ExpressionParser::test(const Expression* input) {
  Expression* node = make(Type::test, {input});
  node->name = expect(Token::Type::name, "the name of a test");
  if (accept("(")) return arguments(node);
  const Token::Type type = peek().type;
  const bool is_word = type == Token::Type::name && !at("else") && !at("or") && !at("and");
  if (is_word || type == Token::Type::string || type == Token::Type::number || at("[") || at("{")) {
    node->operands.push_back(postfix(primary()));
  }
  return node;
}

Expression* ExpressionParser::arguments(Expression* call) {
  while (!accept(")")) {
    if (peek().type == Token::Type::name && at("=", 1)) {
      call->labels.push_back(next().text);
      next();
    } else if (!call->labels.empty()) {
      fail("an argument without a name follows one with a name");
    }
    call->operands.push_back(expression());
    if (!at(")")) expect(",");
  }
  return call;
}

Expression* ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant(Value::of_boolean(true));
  if (accept("false") || accept("False")) return constant(Value::of_boolean(false));
  if (accept("none") || accept("None")) return constant(Value::none());
  if (accept("[")) return collection(Type::list, "]");
  if (accept("{")) return collection(Type::dict, "}");
  if (accept("(")) {
    Expression* inner = at(")") ? make(Type::tuple) : tuple_of(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (peek().type == Token::Type::number) return number();
  if (peek().type == Token::Type::string) {
    Text joined;
    while (peek().type == Token::Type::string) joined.append(next().text);
    return constant(Value(std::move(joined)));
  }
  Expression* variable = make(Type::variable);
  variable->name = expect(Token::Type::name, "an expression");
  return variable;
}

Expression* ExpressionParser::number() { return constant(from_json(next().text, "a number")); }

Expression* ExpressionParser::collection(Type type, std::string_view close) {
  Expression* node = make(type);
  while (!accept(close)) {
    node->operands.push_back(expression());
    if (type == Type::dict) {
      expect(":");
      node->operands.push_back(expression());
    }
    if (!at(close)) expect(",");
  }
  return node;
}

}  // namespace silt::jinja
