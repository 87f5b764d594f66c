// Reads a chat's lines. On a terminal libedit edits them, Tab completes, and a paste stays one entry. From a pipe each
// line is one.
#pragma once

#include <histedit.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace silt {

// What could replace the typed text from `start` on.
struct Completions {
  size_t start = 0;
  std::vector<std::string> words;
};

class LineEditor {
 public:
  struct Grammar {
    std::function<Completions(const std::string& typed)> complete;
    std::function<bool(std::string_view line)> is_command;  // which is never joined with the line before it
    std::function<bool(std::string_view line)> is_whole;    // nor with the line after it
  };

  explicit LineEditor(Grammar grammar);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  bool is_interactive() const { return editor_ != nullptr; }

  // A line that ends in a backslash goes on in the next. Nothing at the end of the input, and empty after Ctrl-C.
  std::optional<std::string> read();

  // For the arrow keys and Ctrl-R. What read() returns is added.
  void set_history(const std::vector<std::string>& entries);

 private:
  static LineEditor& of(EditLine* editor);
  static int read_key(EditLine* editor, wchar_t* key) { return of(editor).next_key(*key); }

  std::optional<std::string> read_line(std::string prompt);
  void take_terminal(bool takes);
  bool await_input(int milliseconds);
  int next_key(wchar_t& key);
  void join_burst();
  std::string typed_so_far() const;
  void insert(std::string_view words);
  unsigned char paste();
  unsigned char complete();
  unsigned char suspend();
  unsigned char cancel();
  void remember(const std::string& entry);

  Grammar grammar_;
  FILE* screen_;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{nullptr, history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  std::string prompt_;
  std::string pending_;                        // read from the terminal, and not yet edited
  std::map<std::string, std::string> pastes_;  // long ones, by the label that stands for them
  bool is_cancelled_ = false;
};

}  // namespace silt
