#include "server/routes/response_store.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

// Of 100 KB.
void save(ResponseStore& store, int key, const std::string& id, const std::string& previous = "") {
  const JsonValue output = JsonValue::array({JsonValue::object({{"id", "item_" + id}})});
  const JsonValue response = JsonValue::object({{"id", id}, {"previous_response_id", previous}, {"output", output}});
  store.save(key, response, JsonValue::array({std::string(100'000, 'x')}));
}

TEST(ResponseStore, AKeyThatFillsItLosesOnlyItsOwnOldestResponses) {
  ResponseStore store(1'050'000);
  save(store, 1, "quiet");
  for (int index = 0; index < 50; ++index) save(store, 2, std::to_string(index));
  EXPECT_TRUE(store.find(1, "quiet"));
  EXPECT_TRUE(store.find(2, "41") && store.find_item(2, "item_41"));
  EXPECT_FALSE(store.find(2, "40") || store.find_item(2, "item_40"));
}

TEST(ResponseStore, AConversationThatGoesOnKeepsItsBeginning) {
  ResponseStore store(1'050'000);
  save(store, 1, "turn0");
  for (int turn = 1; turn < 5; ++turn) {
    for (int other = 0; other < 5; ++other) save(store, 1, std::to_string(10 * turn + other));
    save(store, 1, "turn" + std::to_string(turn), "turn" + std::to_string(turn - 1));
  }
  EXPECT_EQ(store.conversation(1, "turn4").value_or(std::vector<JsonValue>()).size(), 10);
}

}  // namespace
}  // namespace silt
