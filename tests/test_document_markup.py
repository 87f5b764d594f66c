"""Markdown and HTML as passages. The samples are model-written."""

import pytest

from documents import TEAM, Document, refusal, saved


def test_a_page_of_notes():
    document = Document(TEAM)
    assert list(zip(document.column("line"), document.texts, strict=True)) == [
        (3, "The office Wi-Fi password is tulip-4417."),
        (3, "Guests use the network Halden-Visitor, which has no password."),
        (5, "Priya Raman is our release manager."),
        (5, "She lives in Leeds and is off on Fridays."),
        (7, "Tomas Okafor looks after the billing service."),
        (7, "He speaks Polish and Greek."),
        (9, "Standup is at 9:30 in the Fjord room."),
        (9, "The retro is every second Thursday."),
        (12, "On call this month:\n- Mei Lindqvist\n- Arturo Bell"),
        (16, "How to deploy:\n1. Run `make ship`.\n2. Wait for the green light in Lighthouse.\n3. Post in #releases."),
        (20, "Never deploy after 16:00."),
        (20, "To roll back, run `make unship`."),
        (26, "Service: billing, Port: 7410, Database: Postgres"),
        (27, "Service: search, Port: 7455, Database: Meilisearch"),
        (28, "Service: mailer, Port: 7492, Database: none"),
        (30, "Expenses over 250 euros need approval from Hanne Voss."),
    ]
    assert document.column("before")[2:5] == ["", "Priya Raman is our release manager.", ""]
    assert document.column("heading")[7:10] == ["Platform team", "On call this month", "How to deploy"]
    assert (document.skipped, document.sources, set(document.column("source"))) == ([], [str(TEAM)], {str(TEAM)})


@pytest.mark.parametrize(
    ("markdown", "texts"),
    [
        ("My **dog** is \\*Rex\\* &amp; _called\nBiscuit_.", ["My dog is *Rex* & called Biscuit."]),
        ("It is 2*3*4 m, see __init__.py or <host>.", ["It is 2*3*4 m, see __init__.py or <host>."]),
        ("It takes ~5 min~ for 10<sup>3</sup> rows.", ["It takes ~5 min~ for 10^3 rows."]),
        ("Use ``a`b`` or `x. Y`.", ["Use `` a`b `` or `x. Y`."]),
        ("See [the wiki](https://example.com/a.b).", ["See the wiki (https://example.com/a.b)."]),
        ("Mail <a@example.com> or www.example.com/__a__/b.", ["Mail a@example.com or www.example.com/__a__/b."]),
        ("> Quoted text\n> counts too.", ["Quoted text counts too."]),
        ("## Anna\nPhone: 555 0101\n## Bob\nAllergic to nuts.", ["Anna: Phone: 555 0101", "Bob: Allergic to nuts."]),
        ("## Mira\n- Phone:\u00a04417\n\n## Jon\n- Phone: 5230", ["Mira:\n- Phone: 4417", "Jon:\n- Phone: 5230"]),
        ("# Anna\n## Work\nPhone: 1\n# Bob\n## Work\nPhone: 2", ["Anna, Work: Phone: 1", "Bob, Work: Phone: 2"]),
        ("## 安娜\n电话：555 0101", ["安娜：电话：555 0101"]),
        ("## Anna\nAllergies:\n\n- nuts\n- soy", ["Anna: Allergies:\n- nuts\n- soy"]),
        ("# A\n- Ilse plays the bassoon.\n- Rex is our dog.", ["Ilse plays the bassoon.", "Rex is our dog."]),
        ("Never:\n- Drop the table.\n- Skip the tests.", ["Never:\n- Drop the table.\n- Skip the tests."]),
        (
            "- [ ] The rent is paid.\n- [x] The lease is signed.",
            ["- [ ] The rent is paid.\n- [x] The lease is signed."],
        ),
        ("1. Stop\n1. Start", ["1. Stop\n2. Start"]),
        ("1989. The wall fell\n1995. We moved", ["1989. The wall fell\n1995. We moved"]),
        (
            "To see it:\n\n```sh\nls -l  # All. Files\n  cd ..\n```",
            ["To see it:\n```\nls -l  # All. Files\n  cd ..\n```"],
        ),
        ("# Backup\n\n    rsync -a . nas:", ["Backup:\n```\nrsync -a . nas:\n```"]),
        ("1. Run\n   ```\n   make\n   ```\n2. Wait", ["1. Run\n  ```\n  make\n  ```\n2. Wait"]),
        ("The door code is:\n\n4417", ["The door code is:\n4417"]),
        ("Prices in May:\n| Item | Cost |\n|-|-|\n| a \\| b | 3.10 |", ["Prices in May:\nItem: a | b, Cost: 3.10"]),
        ("# A\n|k|v|\n|-|-|\n|x|1|\n# B\n|k|v|\n|-|-|\n|x|2|", ["A:\nk: x, v: 1", "B:\nk: x, v: 2"]),
        (
            "The mugs are above the sink.\n---\nThe tea is in the tin.",
            ["The mugs are above the sink.", "The tea is in the tin."],
        ),
        ("## The door code is 4417", ["The door code is 4417"]),
    ],
)
def test_markdown(tmp_path, markdown, texts):
    document = saved(tmp_path / "a.md", markdown)
    assert (document.texts, document.skipped) == (texts, [])


def test_what_markdown_leaves_out_is_reported(tmp_path):
    lines = [
        "---\ntitle: Notes\n---",
        "~~Nadia Korr does not eat pork.~~",
        "The review is on ~~Monday~~ <del>Friday</del> Tuesday.",
        "<!-- draft --> The boiler is in the cellar.",
        "![A map](map.png)",
        "[wiki]: https://example.com\nAll else is in the [wiki].",
        "## Later",
    ]
    document = saved(tmp_path / "a.md", "\n\n".join(lines))
    assert list(zip(document.column("line"), document.texts, strict=True)) == [
        (7, "The review is on Tuesday."),
        (9, "The boiler is in the cellar."),
        (14, "All else is in the wiki (https://example.com)."),
    ]
    assert document.skipped == [
        (2, "title: Notes", "front matter"),
        (5, "Nadia Korr does not eat pork.", "struck out"),
        (7, "Monday", "struck out"),
        (7, "Friday", "struck out"),
        (9, "draft", "a comment"),
        (11, "A map", "a picture"),
        (13, "[wiki]: https://example.com", "the definition of a link"),
        (16, "Later", "a heading with no text of its own"),
    ]


def test_each_part_of_a_long_list_keeps_what_it_is_under(tmp_path):
    items = [f"- Guest number {number}" for number in range(60)]
    document = saved(tmp_path / "a.md", "## Party\n- Invited\n  " + "\n  ".join(items))
    parts = [text.split("\n") for text in document.texts]
    assert len(parts) == 3
    assert all(part[:2] == ["Party:", "- Invited"] for part in parts)
    assert [line for part in parts for line in part[2:]] == items


def test_each_part_of_long_code_is_fenced_behind_its_lead_in(tmp_path):
    lines = [f"copy file-{number} there" for number in range(50)]
    parts = [text.split("\n") for text in saved(tmp_path / "a.md", "\n".join(["Do this:", "```", *lines, "```"])).texts]
    assert len(parts) == 3
    assert all(part[:2] + part[-1:] == ["Do this:", "```", "```"] for part in parts)
    assert [line for part in parts for line in part[2:-1]] == lines


PAGE = """<!doctype html><title>Wiki</title><style>p { color: red }</style><script>let a = "<p>No.</p>"</script>
<nav><a href="/">Home</a></nav>
<h1>Zoë&rsquo;s team</h1>
<p>The review is on <s>Monday</s> Tuesday, in room
4&nbsp;B.<sup>2</sup> Run <code>make  ship</code> or see <a href="https://example.com/a">the wiki</a>.
<p hidden>The old code is 1111.</p><img src="https://example.invalid/a.png" alt="A map">
<p>Steps:<ol start=3><li>Stop<ul><li><input type=checkbox> the mailer</ul><li><p>Start</ol>
<table><tr><th rowspan=2>Team<th colspan=2>Phone<tr><th>day<th>night
<tr><td rowspan=2>Red<td>1<td>2
<tr><td><td>4</table>
<h2>Anna</h2><dl><dt>Desk<dd>12</dl><table><tr><th>Born<td>1990<tr><th>Car<td>none</table>
<pre>a  b
 c</pre>"""


def test_html(tmp_path):
    document = saved(tmp_path / "a.html", PAGE)
    assert list(zip(document.column("line"), document.texts, strict=True)) == [
        (4, "The review is on Tuesday, in room 4 B.[2] Run `make ship` or see the wiki (https://example.com/a)."),
        (7, "Zoë’s team: Steps:\n3. Stop\n  - [ ] the mailer\n4. Start"),
        (9, "Team: Red, Phone day: 1, Phone night: 2"),
        (10, "Team: Red, Phone night: 4"),
        (11, "Anna: Desk:\n12"),
        (11, "Anna:\nBorn: 1990"),
        (11, "Anna:\nCar: none"),
        (12, "Anna:\n```\na  b\n c\n```"),
    ]
    assert [text for _, text, _ in document.skipped] == ["Wiki", "Home", "Monday", "The old code is 1111.", "A map"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", "| a | b |\n|-|-|\n| 1 | 2 |\n| 1 | 2 | 3 |", "line 4: the row has 3 cells but the header has 2"),
        ("a.md", "\n" + "> " * 101 + "a", "line 2: lists and quotations may nest 100 deep"),
        ("a.md", "*a **a " * 300 + "a" + " a** a*" * 300, "markup may nest"),
        ("a.md", "|a" * 2000 + "\n" + "|-" * 2000 + "\nb" * 2000, "tables may hold 1000000 cells"),
        ("a.html", "<p " + " ".join(f"a{number}" for number in range(30_000)) + ">a", "thousands of attributes"),
        ("a.html", "<div>" * 300 + "a", "cannot be read as HTML"),
        ("a.html", "<table><tr><th colspan=900 rowspan=9000>" + "a" * 900 + "<tr>" * 9000, "the text is longer"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, name, content, cause):
    assert cause in refusal(tmp_path / name, content)
