// Packs sentences, lists, code and records into texts of at most max_passage_bytes. A `lead` is repeated at the start
// of every text, and is at most max_lead_bytes long.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "document/outline.h"

namespace silt::document {

inline constexpr size_t max_lead_bytes = 200;
inline constexpr size_t max_column_name_bytes = 120;

struct Piece {
  std::string text;
  std::string before;
  int line = 0;
};

using PieceSink = std::function<void(Piece)>;

// `lead` ends with its space or line break.
void pack_sentence(const std::string& lead, Piece sentence, const PieceSink& sink);
void pack_list(const std::string& lead, std::span<const Item> items, const PieceSink& sink);
void pack_code(const std::string& lead, const std::vector<Line>& lines, const PieceSink& sink);

// "Service: billing, Port: 7410". The parts of a long record each repeat its first cell.
void pack_record(const std::string& lead, const std::vector<std::string>& names, const Table::Row& row,
                 const PieceSink& sink);

}  // namespace silt::document
