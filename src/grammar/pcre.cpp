#include "grammar/pcre.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"

namespace silt {

std::optional<Pcre> Pcre::compile(std::string_view pattern) {
  constexpr uint32_t like_ecmascript = PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_DOLLAR_ENDONLY |
                                       PCRE2_MATCH_UNSET_BACKREF | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  size_t where = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   PCRE2_UTF | like_ecmascript, &error, &where, nullptr);
  if (!code) return {};
  Pcre compiled;
  compiled.code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  return compiled;
}

std::optional<std::string_view> Pcre::find(std::string_view subject, size_t start) const {
  constexpr uint32_t max_heap_kilobytes = 50'000;
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), 100'000 + 100 * std::min<size_t>(subject.size(), 100'000));
  pcre2_set_heap_limit(limits.get(), max_heap_kilobytes);
  const int result = pcre2_match(static_cast<pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(subject.data()),
                                 subject.size(), start, PCRE2_NO_UTF_CHECK, match.get(), limits.get());
  if (result == PCRE2_ERROR_NOMATCH) return {};
  if (result < 0) fail("a pattern of the schema backtracks too much; simplify it");
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  return subject.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace silt
