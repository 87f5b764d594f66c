// Tells a quantisation from a fine-tune by rank order, although a fine-tune may move the weights far less than rounding
// does. Among weights that share a scale, rounding is monotone: it may make two of them equal, but never swaps them. So
// two quantisations of one model have no discordant pair, in Kendall's sense, and a fine-tune has many.
#pragma once

#include <string>
#include <string_view>

#include "models/model.h"

namespace silt {

// A line for each matrix, with a letter for each weight at the start of its first row: its rank in its group of 16.
// The line is empty if the matrix's format does not round weights one by one.
std::string rank_sketch(const Model& model);

// Whether both could have been rounded from the same weights.
bool sketches_agree(std::string_view first, std::string_view second);

}  // namespace silt
