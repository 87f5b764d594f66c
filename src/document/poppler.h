// Runs poppler's programs, without a shell. Its licence and its faults stay out of this process.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace silt::document {

// Each call fails, naming `source`, if its program is missing, refuses the file, or passes a limit on time or output.
class Poppler {
 public:
  Poppler(std::string_view pdf, std::string source);

  std::string plain_text() const;
  std::string word_boxes() const;

  // SVG, in the coordinates of the word boxes. Pages count from 1.
  std::string drawing(int page) const;

 private:
  std::string run(const std::vector<const char*>& arguments) const;

  std::unique_ptr<FILE, int (*)(FILE*)> copy_;  // has no name, so none is left
  std::string source_;
};

}  // namespace silt::document
