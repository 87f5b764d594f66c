// Runs poppler's pdftotext as a program, without a shell. Its licence and its faults stay out of this process.
#pragma once

#include <string>
#include <string_view>

namespace silt::document {

enum class PdfOutput : bool { plain, word_boxes };

// Fails, naming `source`, if the program is missing, refuses the file, or passes a limit on time or output.
std::string run_pdftotext(std::string_view pdf, PdfOutput output, const std::string& source);

}  // namespace silt::document
