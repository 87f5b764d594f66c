// Prose as single sentences, and a user's sentence as the model would say it. The word lists are English.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace silt {

// Takes plain text or Markdown, and gives each sentence on one line without markup. A list item or a table row ends a
// sentence. Code blocks, front matter and headings that are not sentences are left out.
std::vector<std::string> split_sentences(std::string_view prose);

// From the first person to the second: "I am fond of my dog" becomes "You are fond of your dog". Quotations and
// titles stay as they are.
std::string turn_person(std::string_view sentence);

}  // namespace silt
