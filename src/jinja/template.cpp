// The interpreter.
#include "jinja/template.h"

#include <algorithm>
#include <forward_list>
#include <functional>
#include <utility>

#include "base/error.h"
#include "jinja/builtins.h"

namespace silt::jinja {
namespace {

struct Scope;

struct Macro {
  const Statement* definition;
  const Scope* scope;
};

struct Scope {
  Scope(const Scope* parent, const Block& block) : outer(parent) {
    Budget::spend(1 + block.locals.size());
    for (const std::string& name : block.locals) variables.emplace_back(name, Value());
  }

  const Value* find_here(std::string_view name) const {
    Budget::scan(variables.size() * (name.size() + sizeof(Value)));
    for (const auto& [key, value] : variables) {
      if (key == name) return &value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (const Value* present = find_here(name)) {
      *const_cast<Value*>(present) = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }

  using Variable = std::pair<std::string_view, Value>;

  const Scope* outer;
  std::vector<Variable, Metered<Variable>> variables;
  std::forward_list<Macro, Metered<Macro>> macros;
};

// A loop's condition may read a namespace that its body changes, so items are tested no sooner than they are needed.
class Loop {
 public:
  Loop(Value source, std::function<bool(const Value&)> keeps) : source_(std::move(source)), keeps_(std::move(keeps)) {}

  const Value* next() { return item(++index_); }

  Value property(std::string_view name) {
    if (name == "index0") return Value::of_integer(index_);
    if (name == "index") return Value::of_integer(index_ + 1);
    if (name == "first") return Value::of_boolean(index_ == 0);
    if (name == "last") return Value::of_boolean(!item(index_ + 1));
    if (name == "length") return Value::of_integer(size());
    if (name == "revindex") return Value::of_integer(size() - index_);
    if (name == "revindex0") return Value::of_integer(size() - index_ - 1);
    if (name != "previtem" && name != "nextitem") fail("'loop.{}' is not supported", name);
    const Value* neighbour = item(name == "previtem" ? index_ - 1 : index_ + 1);
    return neighbour ? *neighbour : Value();
  }

 private:
  const Value* item(int64_t index) {
    const Values& all = source_.items().values;
    for (; std::ssize(kept_) <= index && tested_ < all.size(); ++tested_) {
      if (keeps_(all[tested_])) kept_.push_back(tested_);
    }
    return index >= 0 && index < std::ssize(kept_) ? &all[kept_[index]] : nullptr;
  }

  int64_t size() {
    item(std::ssize(source_.items().values));
    return std::ssize(kept_);
  }

  Value source_;
  std::function<bool(const Value&)> keeps_;
  std::vector<size_t, Metered<size_t>> kept_;
  size_t tested_ = 0;
  int64_t index_ = -1;
};

enum class Flow : uint8_t { next, break_loop, continue_loop };

class Interpreter {
 public:
  Interpreter(const Items& variables, int& line) : variables_(variables), line_(line) {}

  Text capture(const Block& block, const Scope* outer) {
    Scope scope(outer, block);
    Text output;
    run(block, scope, output);
    return output;
  }

 private:
  Flow run(const Block& block, Scope& scope, Text& output) {
    const Nested nested(depth_, max_call_depth);
    for (const Statement* statement : block.statements) {
      Budget::spend(1);
      if (const Flow flow = execute(*statement, scope, output); flow != Flow::next) return flow;
    }
    return Flow::next;
  }

  Flow execute(const Statement& node, Scope& scope, Text& output) {
    using Type = Statement::Type;
    line_ = node.line;
    switch (node.type) {
      case Type::output:
        print(output, evaluate(*node.value, scope));
        break;
      case Type::assign:
        store(*node.target, evaluate(*node.value, scope), scope);
        break;
      case Type::capture:
        run_capture(node, scope, output);
        break;
      case Type::macro:
        store(*node.target, Value::refer(Kind::macro, &scope.macros.emplace_front(Macro{&node, &scope})), scope);
        break;
      case Type::branch:
        return run_branch(node, scope, output);
      case Type::loop:
        return run_loop(node, scope, output);
      case Type::break_loop:
        return Flow::break_loop;
      case Type::continue_loop:
        return Flow::continue_loop;
    }
    return Flow::next;
  }

  Flow run_branch(const Statement& node, Scope& scope, Text& output) {
    size_t taken = 0;
    while (taken < node.conditions.size() && !truthy(evaluate(*node.conditions[taken], scope))) ++taken;
    return taken < node.blocks.size() ? run(*node.blocks[taken], scope, output) : Flow::next;
  }

  Flow run_loop(const Statement& node, const Scope& scope, Text& output) {
    Loop loop(iterate(evaluate(*node.value, scope)), [&](const Value& item) {
      Budget::spend(1);
      if (node.conditions.empty()) return true;
      Scope inner(&scope, {});
      store(*node.target, item, inner);
      return truthy(evaluate(*node.conditions[0], inner));
    });
    bool completed_one = false;  // Jinja runs `else` unless some pass reached the end of the body
    while (const Value* item = loop.next()) {
      Scope inner(&scope, *node.blocks[0]);
      inner.set("loop", Value::refer(Kind::loop, &loop));
      store(*node.target, *item, inner);
      const Flow flow = run(*node.blocks[0], inner, output);
      if (flow == Flow::break_loop) break;
      completed_one |= flow == Flow::next;
    }
    if (completed_one || node.blocks.size() == 1) return Flow::next;
    Scope inner(&scope, *node.blocks[1]);
    return run(*node.blocks[1], inner, output);
  }

  void run_capture(const Statement& node, Scope& scope, Text& output) {
    captured_ = Value(capture(*node.blocks[0], &scope));
    const Value value = evaluate(*node.value, scope);
    if (node.target) {
      store(*node.target, value, scope);
    } else {
      output.append(value.plain_text());
    }
  }

  void store(const Expression& target, const Value& value, Scope& scope) {
    if (target.type == Expression::Type::variable) return scope.set(target.name, value);
    if (target.type == Expression::Type::attribute) {
      const Value object = evaluate(*target.operands[0], scope);
      if (!object.is(Kind::name_space)) fail("cannot set an attribute of {}; use a namespace", object.describe());
      return set_attribute(const_cast<Items&>(object.items()), Value::of_string(target.name), value);
    }
    const Value parts = iterate(value);
    const Values& values = parts.items().values;
    if (values.size() != target.operands.size())
      fail("cannot unpack {} values into {}", values.size(), target.operands.size());
    Budget::spend(values.size());
    for (size_t index = 0; index < values.size(); ++index) store(*target.operands[index], values[index], scope);
  }

  static void set_attribute(Items& name_space, const Value& name, const Value& value) {
    if (name.bytes().starts_with('_')) fail("a namespace cannot hold '{}', which starts with '_'", name.bytes());
    name_space.set(name, value);
  }

  Value look_up(const std::string& name, const Scope& innermost) const {
    const Value* found = nullptr;
    for (const Scope* scope = &innermost; scope && !found; scope = scope->outer) found = scope->find_here(name);
    if (!found) found = variables_.find(name);
    if (!found && (name == "varargs" || name == "kwargs")) fail("'{}' is not supported", name);
    const Value value = found ? *found : find_function(name);
    return value.is(Kind::undefined) ? Value::refer(Kind::undefined, &name) : value;
  }

  Values evaluate_from(size_t first, const Expression& node, const Scope& scope) {
    Values values;
    values.reserve(node.operands.size() - first);
    for (; first < node.operands.size(); ++first) values.push_back(evaluate(*node.operands[first], scope));
    line_ = node.line;
    return values;
  }

  Value evaluate(const Expression& node, const Scope& scope) {
    using enum Expression::Type;
    Budget::spend(1);
    line_ = node.line;
    const Nested nested(depth_, max_call_depth);
    switch (node.type) {
      case constant:
        return node.value;
      case variable:
        return look_up(node.name, scope);
      case captured:
        return captured_;
      case list:
        return Value(evaluate_from(0, node, scope));
      case tuple:
        return Value(evaluate_from(0, node, scope), Kind::tuple);
      case dict:
        return make_dict(evaluate_from(0, node, scope));
      case call:
        return evaluate_call(node, scope);
      default:
        return apply(node, evaluate(*node.operands[0], scope), scope);
    }
  }

  // The expressions that begin by evaluating their first operand.
  Value apply(const Expression& node, const Value& first, const Scope& scope) {
    using Type = Expression::Type;
    const auto operand = [&](size_t index) { return evaluate(*node.operands[index], scope); };
    switch (node.type) {
      case Type::attribute:
        return read_attribute(first, node.name);
      case Type::subscript:
        return subscript(first, operand(1));
      case Type::arithmetic:
        return calculate(node.operation, first, operand(1));
      case Type::concatenate:
        return concatenate(first, operand(1));
      case Type::compare:
        return Value::of_boolean(compare(node, first, scope));
      case Type::logical_not:
        return Value::of_boolean(!truthy(first));
      case Type::logical_and:
        return truthy(first) ? operand(1) : first;
      case Type::logical_or:
        return truthy(first) ? first : operand(1);
      case Type::conditional:
        return operand(truthy(first) ? 1 : 2);
      default:
        break;
    }
    const Values rest = evaluate_from(1, node, scope);
    if (node.type == Type::slice) return slice(first, rest[0], rest[1], rest[2]);
    if (node.type == Type::filter) return apply_filter(node.name, first, {rest, node.labels});
    return Value::of_boolean(apply_test(node.name, first, {rest, node.labels}));
  }

  static Value make_dict(const Values& keys_and_values) {
    Items items;
    for (size_t at = 0; at < keys_and_values.size(); at += 2) items.set(keys_and_values[at], keys_and_values[at + 1]);
    return Value(std::move(items));
  }

  static Value concatenate(const Value& left, const Value& right) {
    Text joined = print(left);
    print(joined, right);
    return Value(std::move(joined));
  }

  static Value read_attribute(const Value& object, const std::string& name) {
    const Value value =
        object.is(Kind::loop) ? const_cast<Loop&>(object.as<Loop>()).property(name) : attribute(object, name);
    return value.is(Kind::undefined) ? Value::refer(Kind::undefined, &name) : value;
  }

  bool compare(const Expression& node, Value left, const Scope& scope) {
    for (size_t index = 0; index < node.labels.size(); ++index) {
      Value right = evaluate(*node.operands[index + 1], scope);
      if (!apply_test(node.labels[index], left, {{&right, 1}, {}})) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate_call(const Expression& node, const Scope& scope) {
    const Expression& named = *node.operands[0];
    const bool is_member = named.type == Expression::Type::attribute;
    const Value object = evaluate(is_member ? *named.operands[0] : named, scope);
    const Value callee = is_member ? read_attribute(object, named.name) : object;
    const Values values = evaluate_from(1, node, scope);
    const Arguments arguments{values, node.labels};
    if (is_member && callee.is(Kind::method)) return call_method(named.name, object, arguments);
    if (callee.is(Kind::macro)) return call_macro(callee.as<Macro>(), arguments);
    if (!callee.is(Kind::function)) fail("cannot call {}", callee.describe());
    const auto& function = callee.as<Builtin<Value>>();
    const Value result = function.call({}, arguments);
    return function.name == "namespace" ? make_namespace(result.items()) : result;
  }

  Value make_namespace(const Items& initial) {
    Items& name_space = namespaces_.emplace_front();
    for (size_t at = 0; at < initial.keys.size(); ++at) set_attribute(name_space, initial.keys[at], initial.values[at]);
    return Value::refer(Kind::name_space, &name_space);
  }

  Value call_macro(const Macro& macro, const Arguments& arguments) {
    const auto& parameters = macro.definition->parameters;
    std::vector<std::string_view> names(parameters.size());
    std::ranges::transform(parameters, names.begin(), &Statement::Parameter::name);
    std::vector<const Value*> bound(names.size());
    arguments.bind(names, bound);
    const Block& body = *macro.definition->blocks[0];
    Scope scope(macro.scope, body);
    for (size_t index = 0; index < names.size(); ++index)
      scope.set(names[index], bound[index] ? *bound[index] : Value());
    for (size_t index = 0; index < names.size(); ++index) {
      if (!bound[index] && parameters[index].fallback)
        scope.set(names[index], evaluate(*parameters[index].fallback, scope));
    }
    const int calling_line = line_;
    Text output;
    run(body, scope, output);
    line_ = calling_line;
    return Value(std::move(output));
  }

  const Items& variables_;
  int& line_;
  int depth_ = 0;
  Value captured_;
  std::forward_list<Items, Metered<Items>> namespaces_;  // owned here, since they can refer to each other
};

[[noreturn]] void fail_at(int line, const Error& error) { fail("chat template, line {}: {}", line, error.what()); }

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > max_source_bytes)
    fail("the chat template is larger than the limit of {}", human_bytes(max_source_bytes));
  int line = 1;
  try {
    parse(source, tree_, line);
  } catch (const Error& error) {
    fail_at(line, error);
  }
}

Text Template::render(const Items& variables, int64_t steps) const {
  int line = 1;
  try {
    const Budget budget(steps);
    return Interpreter(variables, line).capture(tree_.blocks.front(), nullptr);
  } catch (const Error& error) {
    fail_at(line, error);
  }
}

}  // namespace silt::jinja
