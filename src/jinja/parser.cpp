// Parses a template's statements, and works out which variables are local to each scope.
#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "jinja/expression_parser.h"

namespace silt::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, Tree& tree, int& line) : input_(tokenize(source, line), tree, line), tree_(tree) {}

  void run() { block({}); }

 private:
  // Stops before the name of one of the closing tags, or without any at the end of the template.
  Block* block(std::initializer_list<std::string_view> closing) {
    const Nested nested(depth_, max_nesting);
    Block& result = tree_.blocks.emplace_back();
    for (const Token* token = &input_.next(); token->type != Token::Type::end; token = &input_.next()) {
      if (token->type == Token::Type::open_statement &&
          std::ranges::any_of(closing, [&](std::string_view name) { return input_.at(name); })) {
        return &result;
      }
      Statement& node = tree_.statements.emplace_back(Statement{Statement::Type::output, token->line});
      result.statements.push_back(&node);
      if (token->type == Token::Type::data) {
        node.value = input_.constant(Value::of_string(token->text));
        continue;
      }
      if (token->type == Token::Type::open_output) {
        node.value = input_.tuple_of(&ExpressionParser::expression);
      } else {
        statement(node);
      }
      close_tag();
    }
    if (closing.size() > 0) fail("'{}' is missing", *closing.begin());
    return &result;
  }

  void close_tag() { input_.expect(Token::Type::close, "the end of the tag"); }

  Block* body(std::initializer_list<std::string_view> closing) {
    close_tag();
    return block(closing);
  }

  // A body that `break` and `continue` cannot leave.
  Block* closed_body(std::string_view closing) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block* result = body({closing});
    in_loop_ = was_in_loop;
    input_.next();
    return result;
  }

  void statement(Statement& node) {
    const std::string& tag = input_.expect(Token::Type::name, "the name of a tag");
    if (tag == "if") return branch(node);
    if (tag == "for") return loop(node);
    if (tag == "set") return assign(node);
    if (tag == "macro") return macro(node);
    if (tag == "filter") return capture(node, input_.filter(input_.make(Expression::Type::captured)), "endfilter");
    if (tag == "generation") return capture(node, input_.make(Expression::Type::captured), "endgeneration");
    if (!in_loop_ || (tag != "break" && tag != "continue")) fail("the tag '{}' is misplaced or not supported", tag);
    node.type = tag == "break" ? Statement::Type::break_loop : Statement::Type::continue_loop;
  }

  void branch(Statement& node) {
    node.type = Statement::Type::branch;
    do {
      node.conditions.push_back(input_.tuple_of(&ExpressionParser::disjunction));
      node.blocks.push_back(body({"endif", "elif", "else"}));
    } while (input_.accept("elif"));
    if (input_.accept("else")) node.blocks.push_back(body({"endif"}));
    input_.next();
  }

  void loop(Statement& node) {
    node.type = Statement::Type::loop;
    node.target = input_.tuple_of(&ExpressionParser::target);
    input_.expect("in");
    node.value = input_.tuple_of(&ExpressionParser::disjunction);
    if (input_.accept("if")) node.conditions.push_back(input_.expression());
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.blocks.push_back(body({"endfor", "else"}));
    in_loop_ = was_in_loop;
    if (input_.accept("else")) node.blocks.push_back(body({"endfor"}));
    input_.next();
  }

  void assign(Statement& node) {
    node.target = input_.tuple_of(&ExpressionParser::target);
    if (!input_.accept("=")) return capture(node, input_.make(Expression::Type::captured), "endset");
    node.type = Statement::Type::assign;
    node.value = input_.tuple_of(&ExpressionParser::expression);
  }

  void capture(Statement& node, const Expression* value, std::string_view closing) {
    node.type = Statement::Type::capture;
    while (input_.accept("|")) value = input_.filter(value);
    node.value = value;
    node.blocks.push_back(closed_body(closing));
  }

  void macro(Statement& node) {
    node.type = Statement::Type::macro;
    node.target = input_.target();
    input_.expect("(");
    while (!input_.accept(")")) {
      if (!node.parameters.empty()) input_.expect(",");
      node.parameters.push_back(
          {input_.expect(Token::Type::name, "a parameter"), input_.accept("=") ? input_.expression() : nullptr});
    }
    node.blocks.push_back(closed_body("endmacro"));
  }

  ExpressionParser input_;
  Tree& tree_;
  int depth_ = 0;
  bool in_loop_ = false;
};

// Jinja decides when it compiles which scope a name belongs to. One that a scope assigns unconditionally, and that
// neither it has read before nor an outer scope mentions, starts undefined there, whatever the template was passed.
class ScopeAnalysis {
 public:
  ScopeAnalysis(Block& block, const Statement* owner, const ScopeAnalysis* outer) : outer_(outer) {
    if (owner && owner->type == Statement::Type::loop) mention(owner->target);
    if (owner) {
      for (const Statement::Parameter& parameter : owner->parameters) mentioned_.insert(parameter.name);
    }
    visit(block, true);
    block.locals = std::move(locals_);
    for (const Statement* inner : inner_scopes_) {
      for (Block* body : inner->blocks) const ScopeAnalysis analysis(*body, inner, this);
    }
  }

 private:
  void visit(const Block& block, bool certain) {
    for (const Statement* node : block.statements) {
      mention(node->value);
      if (node->type == Statement::Type::branch) {
        for (const Expression* condition : node->conditions) mention(condition);
        for (const Block* branch : node->blocks) visit(*branch, false);
      } else if (!node->blocks.empty()) {
        inner_scopes_.push_back(node);
      }
      if (node->target && node->type != Statement::Type::loop) store(*node->target, certain);
    }
  }

  void store(const Expression& target, bool certain) {
    if (target.type == Expression::Type::tuple) {
      for (const Expression* part : target.operands) store(*part, certain);
    } else if (target.type == Expression::Type::variable && certain && !knows(target.name)) {
      locals_.push_back(target.name);
    }
    mention(&target);
  }

  void mention(const Expression* root) {
    for (std::vector<const Expression*> pending(root ? 1 : 0, root); !pending.empty();) {
      const Expression* node = pending.back();
      pending.pop_back();
      if (node->type == Expression::Type::variable) mentioned_.insert(node->name);
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
  }

  bool knows(std::string_view name) const { return mentioned_.contains(name) || (outer_ && outer_->knows(name)); }

  const ScopeAnalysis* outer_;
  std::set<std::string_view> mentioned_;
  std::vector<std::string> locals_;
  std::vector<const Statement*> inner_scopes_;
};

}  // namespace

void parse(std::string_view source, Tree& tree, int& line) {
  Parser(source, tree, line).run();
  const ScopeAnalysis analysis(tree.blocks.front(), nullptr, nullptr);
}

}  // namespace silt::jinja
