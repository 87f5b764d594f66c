// Reads tokens, and parses the expressions among them with Jinja's precedence.
#pragma once

#include <string_view>
#include <vector>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace silt::jinja {

class ExpressionParser {
 public:
  // Keeps `line` at that of the token that it last looked at.
  ExpressionParser(std::vector<Token> tokens, Tree& tree, int& line)
      : tokens_(std::move(tokens)), tree_(tree), line_(line) {}

  const Token& peek(size_t ahead = 0);
  const Token& next();
  bool at(std::string_view word, size_t ahead = 0);  // a keyword or symbol
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Token::Type type, std::string_view description);

  using Rule = Expression* (ExpressionParser::*)();

  Expression* expression();
  Expression* disjunction();        // an expression without `if`
  Expression* target();             // a name, a namespace's attribute, or targets in brackets
  Expression* tuple_of(Rule item);  // one item, or several with commas
  Expression* filter(const Expression* input);
  Expression* constant(Value value);
  Expression* make(Expression::Type type, std::vector<const Expression*> operands = {});

 private:
  Expression* conjunction();
  Expression* negation();
  Expression* comparison();
  std::string_view accept_comparison();
  Expression* sum();
  Expression* concatenation();
  Expression* product();
  Expression* arithmetic(Operator operation, const Expression* left, const Expression* right);
  Expression* filtered();
  Expression* signed_operand();
  Expression* postfix(Expression* object);
  Expression* subscript(const Expression* object);
  Expression* test(const Expression* input);
  Expression* arguments(Expression* call);
  Expression* primary();
  Expression* number();
  Expression* collection(Expression::Type type, std::string_view close);

  std::vector<Token> tokens_;
  Tree& tree_;
  int& line_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace silt::jinja
