// The terminal: results go to standard output, and notes and progress to standard error. Text cannot
// command a terminal: there its control characters are shown as escapes. A file or a pipe gets the exact bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace silt {

// Fails if it cannot be written.
void print(std::string_view result);

void note(const std::string& message);

// A model's reasoning, dimmed on a terminal.
void print_aside(std::string_view piece);

// The argument if there is one, else all of standard input.
std::string argument_or_input(const std::optional<std::string>& argument);

// What a pipe or a file gives on standard input. Empty for a terminal, and for a file that is partly read, as by a
// shell's loop over its lines.
std::string piped_input();

// Whether someone is at a terminal to answer, and their answer. Only a yes counts.
bool can_ask();
bool confirm(const std::string& question);

}  // namespace silt
