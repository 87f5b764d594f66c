// Reads a JSON Schema: follows its references, and folds its combinations into plain alternatives.
#pragma once

#include "formats/json_value.h"

namespace silt {

// Every call fails, naming the cause, for a schema that is malformed or past the limits.
class Schema {
 public:
  static constexpr size_t max_bytes = 500'000;
  static constexpr size_t max_properties = 500;  // of one object

  explicit Schema(JsonValue root);

  const JsonValue& root() const { return root_; }

  // Objects without $ref, allOf, anyOf and oneOf. A value that fits any of them fits `part`, which is within the root.
  std::vector<JsonValue> alternatives(const JsonValue& part);

  // The JSON types that one of the alternatives allows, of null, boolean, integer, number, string, array and object.
  static std::vector<std::string_view> types(const JsonValue& alternative);
  static bool allows_type(const JsonValue& alternative, const JsonValue& value);

  // Takes a oneOf for an anyOf even if its branches overlap, for those who only ask what may be there.
  void tolerate_overlap() { strict_ = false; }

 private:
  std::vector<JsonValue> alternatives(const JsonValue& part, int depth);
  const JsonValue& follow(std::string_view reference) const;
  std::vector<JsonValue> branches(const JsonValue& list, bool exclusive, int depth);
  bool are_disjoint(const JsonValue& a, const JsonValue& b, int depth);
  std::vector<JsonValue> intersect(const std::vector<JsonValue>& left, const std::vector<JsonValue>& right);
  void spend(size_t bytes);

  JsonValue root_;
  bool strict_ = true;
  size_t work_left_ = 0;  // in bytes of schemas that are copied or compared
};

}  // namespace silt
