// Reading itself is tested from Python, in tests/test_document_*.py.
#include "document/document.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

TEST(NamesDocument, HoldsForAnExistingPathOrOneWordWithAnEnding) {
  for (const char* name : {"notes.md", "no/such/Report.PDF", "~/rows.jsonl", "заметки.txt", "budget.xlsx"}) {
    EXPECT_TRUE(names_document(name)) << name;
  }
  EXPECT_TRUE(names_document(std::filesystem::temp_directory_path().string()));
}

TEST(NamesDocument, FailsForText) {
  for (const char* words :
       {"", "The plan is in notes.md", "example.com", "tulip-4417", "Biscuit.", "计划：见notes.md"}) {
    EXPECT_FALSE(names_document(words)) << words;
  }
  EXPECT_FALSE(names_document(std::string(10'000, 'a')));
}

}  // namespace
}  // namespace silt
