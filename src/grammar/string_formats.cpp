#include "grammar/string_formats.h"

#include <map>

#include "base/error.h"

namespace silt {
namespace {

// RFC 4291: eight groups, of which one run may be left out, and the last two may be an IPv4 address.
std::string ipv6_pattern(const std::string& ipv4) {
  const std::string group = "[0-9a-fA-F]{1,4}";
  std::string options = text("({0}:){{6}}({0}:{0}|{1})", group, ipv4);
  for (int before = 0; before <= 7; ++before) {
    options += before == 0 ? "|::" : text("|({}:){{{}}}:", group, before);
    if (before == 7) break;
    options += text("(({0}:){{0,{1}}}{0}", group, 6 - before);
    options += before == 6 ? ")?" : text("|({}:){{0,{}}}{})?", group, 5 - before, ipv4);
  }
  return "(" + options + ")";
}

std::map<std::string, std::string, std::less<>> make_format_patterns() {
  std::map<std::string, std::string, std::less<>> formats;

  // RFC 3339, without the year 0 and leap seconds, which most libraries reject.
  formats["date"] =
      "(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
      "|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)";
  const std::string minutes = "([01][0-9]|2[0-3]):[0-5][0-9]";
  formats["time"] = minutes + R"(:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-])" + minutes + ")";
  formats["date-time"] = formats["date"] + "T" + formats["time"];
  formats["duration"] = text(R"(P({0}W|(?!$)({0}Y)?({0}M)?({0}D)?(T(?!$)({0}H)?({0}M)?({0}(\.{0})?S)?)?))", "[0-9]+");

  const std::string hex = "[0-9a-fA-F]";
  formats["uuid"] = text("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex);
  for (int version = 1; version <= 8; ++version) {  // Pydantic's
    formats[text("uuid{}", version)] = text("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}", hex, version);
  }

  const std::string ipv4 = text(R"({0}(\.{0}){{3}})", "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])");
  const std::string ipv6 = ipv6_pattern(ipv4);
  formats["ipv4"] = ipv4;
  formats["ipv6"] = ipv6;
  formats["ipvanyaddress"] = "(" + ipv4 + "|" + ipv6 + ")";

  // RFC 1123, and RFC 5321's mailbox with neither quotes nor an address for a domain.
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  formats["hostname"] = text(R"((?=.{{1,253}}$){0}(\.{0})*)", label);
  formats["email"] = text(R"({0}(\.{0})*@{1}(\.{1})+)", "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+", label);

  // RFC 3986.
  const auto letter = [&](std::string_view others) {
    return text("([a-zA-Z0-9._~!$&'()*+,;={}-]|%{}{{2}})", others, hex);
  };
  const std::string authority = text(R"(//({}*@)?(\[{}\]|{}*)(:[0-9]*)?)", letter(":"), ipv6, letter(""));
  const std::string segments = text("(/{}*)*", letter(":@"));
  const auto reference = [&](std::string_view in_first_segment) {
    return text(R"(({0}{1}|/({2}+{1})?|{3}+{1})?(\?{4}*)?(#{4}*)?)", authority, segments, letter(":@"),
                letter(in_first_segment), letter(":@/?"));
  };
  formats["uri"] = "[a-zA-Z][a-zA-Z0-9+.-]*:" + reference(":@");
  formats["uri-reference"] = "(" + formats["uri"] + "|" + reference("@") + ")";

  formats["json-pointer"] = "(/([^/~]|~[01])*)*";
  return formats;
}

}  // namespace

std::string format_pattern(std::string_view format) {
  static const auto formats = make_format_patterns();
  const auto found = formats.find(format);
  return found == formats.end() ? "" : "^" + found->second + "$";
}

}  // namespace silt
