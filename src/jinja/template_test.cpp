// What Python cannot judge: the limits, and damaged sources. tests/test_templates.py compares the output with Jinja2's.
#include "jinja/template.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "jinja/json.h"

namespace silt::jinja {
namespace {

using testing::HasSubstr;

std::string render(const std::string& source) {
  const Value variables = from_json(R"({"chat": [{"role": "user", "text": " é\n", "calls": {"a": [1, 2.5]}}]})", "x");
  try {
    return std::string(Template(source).render(variables.items(), 1'000'000).bytes());
  } catch (const Error& error) {
    return std::string("refused: ") + error.what();
  }
}

std::string repeated(std::string_view piece, int count) {
  std::string result;
  while (count-- > 0) result += piece;
  return result;
}

TEST(Jinja, RunawayTemplatesAreStopped) {
  const std::string loop = "{% for i in range(99999) %}";
  const std::string start = "{% set n = namespace(v='ab', list=[]) %}" + loop;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {loop + loop + "{% endfor %}{% endfor %}", "steps"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"},
      {"{{ " + repeated("(", 5000) + "1" + repeated(")", 5000) + " }}", "deep"},
      {"{{ 1" + repeated(" + 1", 5000) + " }}", "deep"},
      {repeated("{% if 1 %}", 5000), "deep"},
      {start + "{% set n.list = [n.list] %}{% endfor %}", "deep"},
      {start + "{% set n.v = n.v + n.v %}{% endfor %}", "refused"},
      {"{{ 'ab' * 999999999999 }}", "refused"},
      {std::string(max_source_bytes + 1, 'a'), "refused"}};
  for (const auto& [source, cause] : cases) EXPECT_THAT(render(source).substr(0, 200), HasSubstr(cause));
}

TEST(Jinja, RefusalsNameTheLineAndTheFeature) {
  EXPECT_THAT(render("a\n{{ 1|wordwrap }}"), HasSubstr("line 2: the filter 'wordwrap' is not supported"));
  EXPECT_THAT(render("\n\n{% include 'a' %}"), HasSubstr("line 3: the tag 'include'"));
  EXPECT_THAT(render("{{ raise_exception('No user.') }}"), HasSubstr("No user."));
}

TEST(Jinja, DamagedSourcesRenderOrAreRefused) {
  const std::string sound = R"({%- macro show(x, n=2) %}{{ (x|string|trim)[::-1] * n }}{% endmacro %}
{%- set ns = namespace(last=-1) %}{# note #}
{%- for m in chat if m.role in ('user', "tool") %}
  {%- if loop.first and m['text'] is string %}{{ show(m.text.split('\n')[0]) ~ 7 // 2 }}
  {%- elif not m.calls %}{% break %}{% else %}x{% endif %}
  {%- for k, v in m.calls|items %}{{ {k: v}|tojson(indent=1) }}{% set ns.last = v[-1] + 1 %}{% endfor %}
{%- endfor %}{{ ns.last if ns.last > 0 else none }})";
  ASSERT_EQ(render(sound), "éé3{\n \"a\": [\n  1,\n  2.5\n ]\n}3.5");
  constexpr int trials = 5000;
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::string source = sound;
    const std::string copied = sound.substr(random() % sound.size(), random() % 6);
    source.replace(random() % source.size(), random() % 4, trial % 4 == 0 ? std::string(1, random()) : copied);
    refused += render(source).starts_with("refused: ") ? 1 : 0;
  }
  EXPECT_GT(refused, trials / 10);
  EXPECT_LT(refused, trials - trials / 10);
}

}  // namespace
}  // namespace silt::jinja
