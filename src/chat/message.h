// A message of a conversation.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "image/image.h"

namespace silt {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object
};

using SharedImage = std::shared_ptr<const ImageFile>;

struct PlacedImage {
  size_t offset;  // the bytes of the content that come before it
  SharedImage file;
};

// The template sees `role` and `content` always, and each other field unless it is empty. With images, its `content` is
// a list of parts.
struct Message {
  std::string role;
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  // the call that a tool's message answers
  std::string name;          // that tool's
  std::vector<PlacedImage> images;

  bool is_empty() const { return content.empty() && images.empty(); }

  // These add to the end of the content.
  void append(SharedImage image) { images.push_back({content.size(), std::move(image)}); }
  void append(const Message& other) {
    for (const auto& [offset, file] : other.images) images.push_back({content.size() + offset, file});
    content += other.content;
  }
};

}  // namespace silt
