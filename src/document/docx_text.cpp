#include "document/docx_text.h"

#include <cstdlib>
#include <utility>

#include "document/inline_text.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t max_address_bytes = 4'000;

bool is_monospaced(const xmlNode* fonts) {
  const std::string name = ascii_lower(attribute(fonts, "ascii").substr(0, 100));
  return name.ends_with("mono") || name.starts_with("courier") || name == "consolas" || name == "menlo";
}

// HYPERLINK "https://example.com", but not HYPERLINK \l "bookmark".
std::string_view address_of_field(std::string_view instruction) {
  instruction = trim(instruction);
  if (!instruction.starts_with("HYPERLINK \"")) return {};
  instruction.remove_prefix(instruction.find('"') + 1);
  return instruction.substr(0, instruction.find('"'));
}

// Symbol fonts have codes of their own. Leaving one out would turn micrograms into grams.
char32_t symbol_of(const xmlNode* symbol) {
  constexpr std::u32string_view greek = U"αβχδεφγηιϕκλμνοπθρστυϖωξψζ";
  constexpr std::u32string_view codes = U"\x44\x57\xA3\xB0\xB1\xB3\xB4\xB9\xBB\xAE";
  constexpr std::u32string_view signs = U"ΔΩ≤°±≥×≠≈→";
  const auto code =
      static_cast<char32_t>(std::strtoul(std::string(attribute(symbol, "char")).c_str(), nullptr, 16) & 0xFF);
  const std::string_view font = attribute(symbol, "font");
  if (font == "Symbol" && code >= 'a' && code <= 'z') return greek[code - 'a'];
  if (font == "Symbol" && codes.find(code) != codes.npos) return signs[codes.find(code)];
  if (font == "Wingdings" && (code == 0xA8 || code == 0x6F)) return U'☐';
  if (font == "Wingdings" && (code == 0xFE || code == 0xFD)) return U'☒';
  return font == "Wingdings" && code == 0xE0 ? U'→' : replacement_character;
}

class RunReader {
 public:
  RunReader(const xmlNode* paragraph, int number, bool is_code, const DocxStyles& styles, const Relationships& links,
            Outline& outline)
      : paragraph_(paragraph),
        is_code_(is_code),
        styles_(styles),
        links_(links),
        outline_(outline),
        words_(outline, number) {}

  DocxText read() {
    read_children(paragraph_);
    set_look({});
    result_.lines = words_.take();
    return std::move(result_);
  }

 private:
  // Word splits text into runs at any place, so a look lasts until a run has another.
  struct Look {
    std::string_view reason_to_skip;
    bool code = false;
    bool raised = false;

    bool operator==(const Look&) const = default;
  };

  void set_look(Look look) {
    if (look == look_) return;
    if (look_.raised) words_.end_superscript();
    if (look_.code) words_.append("`");
    if (!look_.reason_to_skip.empty()) words_.end_skip();
    if (!look.reason_to_skip.empty()) words_.begin_skip(look.reason_to_skip);
    if (look.code) words_.append("`");
    if (look.raised) words_.begin_superscript();
    look_ = look;
  }

  Look look_of(const xmlNode* run) const {
    const auto has = [&](std::string_view name) { return is_on(styles_.of_run(run, paragraph_, name)); };
    if (!enclosing_reason_.empty()) return {enclosing_reason_};
    if (has("strike") || has("dstrike")) return {"struck out"};
    if (has("vanish")) return {"hidden"};
    const bool styled = child(first_child_if(run, "rPr"), "rStyle");
    return {{},
            !is_code_ && styled && is_monospaced(styles_.of_run(run, nullptr, "rFonts")),
            attribute(styles_.of_run(run, nullptr, "vertAlign"), "val") == "superscript"};
  }

  void read_children(const xmlNode* parent) {
    for (const xmlNode* node : Children(parent)) {
      const std::string_view name = name_of(node);
      if (name == "r") {
        read_run(node, look_of(node), is_on(styles_.of_run(node, paragraph_, "b")));
      } else if (name == "del" || name == "moveFrom" || name == "oMath") {
        // A formula's layout is its meaning: the text of a half is "12".
        const std::string_view outer = std::exchange(enclosing_reason_, name == "oMath" ? "a formula" : "deleted");
        read_children(node);
        enclosing_reason_ = outer;
        if (name == "oMath" && outer.empty()) {
          set_look({});
          words_.append("[…]");
        }
      } else if (name == "hyperlink" || name == "fldSimple") {
        const size_t start = words_.size();
        read_children(node);
        const auto link = links_.find(attribute(node, "id"));
        end_link(link == links_.end() ? address_of_field(attribute(node, "instr")) : link->second.target, start);
      } else if (!name.empty() && !name.ends_with("Pr") && name != "Fallback") {
        read_children(node);
      }
    }
  }

  void end_link(std::string_view address, size_t start) {
    set_look({});
    if (words_.size() > start) words_.append_address(address.substr(0, max_address_bytes), start);
    outline_.check_prose_size(words_.size());
  }

  void read_run(const xmlNode* parent, Look look, bool bold) {
    for (const xmlNode* node : Children(parent)) {
      const std::string_view name = name_of(node);
      if (const std::string words = text_of(node); !words.empty()) {
        set_look(look);
        words_.append(words);
        result_.is_bold = result_.is_bold && (bold || trim(words).empty());
      } else if (name == "br" || name == "cr") {
        set_look({});
        words_.break_line(words_.line());
      } else if (name == "fldChar" || name == "instrText") {
        read_field(node);
      } else if (name == "docPr") {
        outline_.skip(words_.line(), attribute(node, "descr"), "a picture");
      } else if (name == "footnoteReference" || name == "endnoteReference" || name == "txbxContent") {
        if (look.reason_to_skip.empty()) result_.asides.push_back(node);
      } else if (!name.empty() && name != "rPr" && name != "Fallback" && name != "rt") {
        read_run(node, look, bold);
      }
    }
  }

  static std::string text_of(const xmlNode* node) {
    const std::string_view name = name_of(node);
    if (name == "t" || name == "delText") return all_text(node);
    if (name == "sym") return to_utf8(symbol_of(node));
    return name == "tab" || name == "ptab" ? "\t" : name == "noBreakHyphen" ? "-" : "";
  }

  void read_field(const xmlNode* node) {
    const std::string_view step = attribute(node, "fldCharType");
    if (step.empty()) instruction_ += all_text(node);
    if (step == "separate") field_start_ = words_.size();
    if (step == "end") end_link(address_of_field(std::exchange(instruction_, {})), field_start_);
    if (const xmlNode* box = child(child(node, "ffData"), "checkBox")) {
      set_look({});
      words_.append(is_on(child(box, child(box, "checked") ? "checked" : "default")) ? "☒" : "☐");
    }
  }

  const xmlNode* paragraph_;
  bool is_code_;
  const DocxStyles& styles_;
  const Relationships& links_;
  Outline& outline_;
  InlineText words_;
  Look look_;
  std::string_view enclosing_reason_;
  std::string instruction_;  // of the open field
  size_t field_start_ = 0;
  DocxText result_;
};

}  // namespace

DocxText read_docx_text(const xmlNode* paragraph, int number, bool is_code, const DocxStyles& styles,
                        const Relationships& links, Outline& outline) {
  return RunReader(paragraph, number, is_code, styles, links, outline).read();
}

}  // namespace silt::document
