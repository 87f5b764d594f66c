#include "cli/line_editor.h"

#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <csignal>
#include <iostream>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "text/characters.h"

namespace silt {
namespace {

// Bracketed paste: a terminal that is asked to puts these marks around pasted text.
constexpr std::string_view paste_start = "\x1b[200~";
constexpr std::string_view paste_end = "\x1b[201~";
constexpr const char* ask_for_marks = "\x1b[?2004h";
constexpr const char* ask_for_no_marks = "\x1b[?2004l";

constexpr int burst_milliseconds = 10;  // nobody types the next key so soon
constexpr int paste_milliseconds = 5'000;
constexpr size_t max_shown_lines = 10;  // of a paste, since libedit cannot draw more than a screen
constexpr size_t max_shown_bytes = 1'000;
constexpr int history_entries = 1'000;

bool is_line_end(char byte) { return byte == '\r' || byte == '\n'; }

// libedit has the terminal swap \r and \n, so a pair may come in either order.
std::string with_newlines(std::string_view pasted) {
  std::string lines;
  for (size_t at = 0; at < pasted.size(); ++at) {
    const char byte = pasted[at];
    if (byte != '\0') lines += is_line_end(byte) ? '\n' : byte;
    if (is_line_end(byte) && at + 1 < pasted.size() && is_line_end(pasted[at + 1]) && pasted[at + 1] != byte) ++at;
  }
  return lines;
}

std::wstring to_wide(std::string_view bytes) {
  std::wstring wide;
  for (size_t at = 0; at < bytes.size(); at += character_at(bytes, at).size) {
    wide += static_cast<wchar_t>(character_at(bytes, at).code);
  }
  return wide;
}

std::string from_wide(std::wstring_view wide) {
  std::string bytes;
  for (const wchar_t code : wide) bytes += to_utf8(static_cast<char32_t>(code));
  return bytes;
}

}  // namespace

LineEditor::LineEditor(Grammar grammar)
    : grammar_(std::move(grammar)), screen_(isatty(STDOUT_FILENO) != 0 ? stdout : stderr) {
  if (isatty(STDIN_FILENO) == 0 || isatty(fileno(screen_)) == 0) return;
  std::setlocale(LC_CTYPE, "");
  if (nl_langinfo(CODESET) != std::string_view("UTF-8")) std::setlocale(LC_CTYPE, "C.UTF-8");
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", 0);  // the toolchain's is not installed
  history_.reset(history_winit());
  editor_.reset(el_init("silt", stdin, screen_, stderr));
  if (!history_ || !editor_) throw std::bad_alloc();
  HistEventW event;
  history_w(history_.get(), &event, H_SETSIZE, history_entries);
  history_w(history_.get(), &event, H_SETUNIQUE, 1);

  EditLine* editor = editor_.get();
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_PROMPT, +[](EditLine* from) { return of(from).prompt_.data(); });
  el_wset(editor, EL_HIST, history_w, history_.get());
  el_wset(editor, EL_GETCFN, read_key);
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(editor, nullptr);
  el_set(editor, EL_SETTY, "-d", "-intr", "-susp", nullptr);  // Ctrl-C and Ctrl-Z are then keys
  const auto bind = [&](const wchar_t* keys, const wchar_t* name, unsigned char (*action)(EditLine*, wint_t)) {
    el_wset(editor, EL_ADDFN, name, name, action);
    el_wset(editor, EL_BIND, keys, name, nullptr);
  };
  bind(L"\\e[200~", L"silt-paste", [](EditLine* from, wint_t) { return of(from).paste(); });
  bind(L"^I", L"silt-complete", [](EditLine* from, wint_t) { return of(from).complete(); });
  bind(L"^C", L"silt-cancel", [](EditLine* from, wint_t) { return of(from).cancel(); });
  bind(L"^Z", L"silt-suspend", [](EditLine* from, wint_t) { return of(from).suspend(); });
  int edits = 0;
  el_get(editor, EL_EDITMODE, &edits);
  if (edits == 0) editor_.reset();
}

LineEditor& LineEditor::of(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor*>(self);
}

std::optional<std::string> LineEditor::read() {
  is_cancelled_ = false;
  std::optional<std::string> entry = read_line("> ");
  while (entry && entry->ends_with('\\') && !is_cancelled_) {
    entry->back() = '\n';
    *entry += read_line(". ").value_or("");
  }
  if (is_cancelled_) return "";
  if (!entry) return entry;
  remember(*entry);
  for (const auto& [label, pasted] : pastes_) {
    if (const size_t at = entry->find(label); at != entry->npos) entry->replace(at, label.size(), pasted);
  }
  return entry;
}

std::optional<std::string> LineEditor::read_line(std::string prompt) {
  std::string line;
  if (!editor_) {
    if (isatty(STDIN_FILENO) != 0) std::fputs(prompt.c_str(), stderr);
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  prompt_ = std::move(prompt);
  take_terminal(true);  // before the prompt shows, or the terminal would echo the first keys too
  int count = 0;
  const wchar_t* typed = el_wgets(editor_.get(), &count);
  take_terminal(false);
  if (typed == nullptr) {
    std::fputc('\n', screen_);
    return std::nullopt;
  }
  line = from_wide({typed, static_cast<size_t>(count)});
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

void LineEditor::take_terminal(bool takes) {
  el_set(editor_.get(), EL_PREP_TERM, takes ? 1 : 0);
  if (environment("TERM").value_or("dumb") != "dumb") std::fputs(takes ? ask_for_marks : ask_for_no_marks, screen_);
  std::fflush(screen_);
}

void LineEditor::set_history(const std::vector<std::string>& entries) {
  if (!editor_) return;
  HistEventW event;
  history_w(history_.get(), &event, H_CLEAR);
  pastes_.clear();
  for (const std::string& entry : entries) remember(entry);
}

void LineEditor::remember(const std::string& entry) {
  HistEventW event;
  if (editor_ && !trim(entry).empty()) history_w(history_.get(), &event, H_ENTER, to_wide(entry).c_str());
}

// Returns whether more came.
bool LineEditor::await_input(int milliseconds) {
  pollfd terminal{STDIN_FILENO, POLLIN, 0};
  int ready = poll(&terminal, 1, milliseconds);
  while (ready < 0 && errno == EINTR) ready = poll(&terminal, 1, milliseconds);
  std::array<char, 4096> bytes{};
  const ssize_t count = ready > 0 ? ::read(STDIN_FILENO, bytes.data(), bytes.size()) : 0;
  if (count > 0) pending_.append(bytes.data(), count);
  return count > 0;
}

// libedit's own reader does the waiting, since it follows a resized window.
int LineEditor::next_key(wchar_t& key) {
  constexpr size_t longest_character = 4;
  if (pending_.empty()) {
    el_wset(editor_.get(), EL_GETCFN, nullptr);
    int count = el_wgetc(editor_.get(), &key);
    while (count < 0 && errno == EINTR) count = el_wgetc(editor_.get(), &key);
    el_wset(editor_.get(), EL_GETCFN, read_key);
    if (count != 1) return count;
    pending_ = to_utf8(static_cast<char32_t>(key));
  }
  while (pending_.size() < longest_character && valid_utf8_size(pending_) == 0 && await_input(100)) continue;
  if (is_line_end(pending_.front()) && !is_cancelled_) join_burst();
  const Character character = character_at(pending_, 0);
  pending_.erase(0, character.size);
  key = static_cast<wchar_t>(character.code);
  return 1;
}

// Lines that come all at once were pasted, by a terminal without the marks or while a reply was being written. This
// puts the marks around them, up to their last line end.
void LineEditor::join_burst() {
  if (grammar_.is_whole(typed_so_far())) return;
  while (await_input(burst_milliseconds)) continue;
  const auto is_key = [](unsigned char byte) { return byte < ' ' && byte != '\t' && byte != '\r' && byte != '\n'; };
  size_t end = 0;
  while (
      end < pending_.size() && !is_key(pending_[end]) &&
      (end == 0 || !is_line_end(pending_[end - 1]) || !grammar_.is_command(std::string_view(pending_).substr(end)))) {
    ++end;
  }
  std::string lines = with_newlines(std::string_view(pending_).substr(0, end));
  const bool is_sent = lines.ends_with('\n');
  lines.erase(lines.find_last_not_of('\n') + 1);
  pending_.replace(0, end,
                   (lines.empty() ? "" : text("{}{}{}", paste_start, lines, paste_end)) + (is_sent ? "\n" : ""));
}

std::string LineEditor::typed_so_far() const {
  const LineInfoW* line = el_wline(editor_.get());
  return from_wide({line->buffer, line->cursor});
}

void LineEditor::insert(std::string_view words) { el_winsertstr(editor_.get(), to_wide(words).c_str()); }

unsigned char LineEditor::paste() {
  size_t end = pending_.find(paste_end);
  for (size_t searched = pending_.size(); end == pending_.npos && await_input(paste_milliseconds);) {
    end = pending_.find(paste_end, searched - std::min(searched, paste_end.size()));
    searched = pending_.size();
  }
  end = std::min(end, pending_.size());
  std::string pasted = with_newlines(std::string_view(pending_).substr(0, end));
  pending_.erase(0, end + paste_end.size());
  const size_t lines = std::ranges::count(trim(pasted), '\n') + 1;
  if (lines <= max_shown_lines && pasted.size() <= max_shown_bytes) {
    insert(pasted);
  } else {
    const std::string label = text("[paste {}: {} line{}, {}]", pastes_.size() + 1, lines, lines == 1 ? "" : "s",
                                   human_bytes(static_cast<double>(pasted.size())));
    pastes_[label] = std::move(pasted);
    insert(label);
  }
  return CC_REFRESH;
}

unsigned char LineEditor::complete() {
  const std::string typed = typed_so_far();
  if (!typed.starts_with('/') || typed.find('\n') != typed.npos) {
    insert("\t");
    return CC_REFRESH;
  }
  const auto [start, words] = grammar_.complete(typed);
  if (words.empty()) return CC_ERROR;
  std::string common = words.front();
  for (const std::string& word : words) common.erase(std::ranges::mismatch(common, word).in1, common.end());
  common.resize(valid_utf8_size(common));
  if (common.size() > typed.size() - start) {
    insert(std::string_view(common).substr(typed.size() - start));
    return CC_REFRESH;
  }
  std::string list;
  for (const std::string& word : words) list += printable(trim(word)) + "  ";
  std::fputs(("\n" + list + "\n").c_str(), screen_);
  return CC_REDISPLAY;
}

unsigned char LineEditor::suspend() {
  take_terminal(false);
  kill(0, SIGTSTP);
  take_terminal(true);
  return CC_REDISPLAY;
}

unsigned char LineEditor::cancel() {
  is_cancelled_ = true;
  pending_.insert(0, "\n");
  return CC_NORM;
}

}  // namespace silt
