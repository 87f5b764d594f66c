"""The layout of PDF pages. Cases run with a stand-in for pdftotext, and after ./test --documents with poppler."""

import html
import sys
import textwrap

import pytest

from documents import Document, RefusedError, tool, with_path

ADVANCE = 0.6  # of every letter of Courier, in font sizes


def lines(texts, left=50, top=100, size=10, pitch=12):
    return [(text, left, top + index * pitch, size) for index, text in enumerate(texts) if text]


def make_pdf(pages):
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Courier>>"]
    for page in pages:
        drawn = "".join(
            f"BT/F {size} Tf {left} {800 - top} Td<{text.encode().hex()}>Tj ET\n" for text, left, top, size in page
        )
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {len(objects)} 0 R>>")
    kids = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(pages)))
    objects[1] = f"<</Type/Pages/MediaBox[0 0 600 800]/Count {len(pages)}/Kids[{kids}]>>"
    content, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, entry in enumerate(objects, 1):
        table += f"{len(content):010} 00000 n \n"
        content += f"{number} 0 obj\n{entry}\nendobj\n"
    return f"{content}{table}trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(content)}\n%%EOF\n"


def word_boxes(pages):
    """What pdftotext -bbox-layout prints, but with a block for each line."""

    def block(text, left, top, size):
        words = ""
        for word in text.split():
            right = left + len(word) * size * ADVANCE
            box = f'xMin="{left}" yMin="{top - 0.8 * size}" xMax="{right}" yMax="{top + 0.2 * size}"'
            words += f"<word {box}>{html.escape(word)}</word>"
            left = right + size * ADVANCE
        return f"<block><line>{words}</line></block>"

    return "".join(f'<page width="600"><flow>{"".join(block(*line) for line in page)}</flow></page>' for page in pages)


def stand_in(folder, script):
    (folder / "pdftotext").write_text(f"#!{sys.executable} -IS\nimport sys\n{script}\n")
    (folder / "pdftotext").chmod(0o755)
    return with_path(folder)


@pytest.fixture(params=["stand-in", "poppler"])
def read(request, tmp_path):
    def read_pages(*pages):
        (tmp_path / "a.pdf").write_text(make_pdf(pages))
        if request.param == "poppler":
            return Document(tmp_path / "a.pdf", env=with_path(tool("pdftotext").parent))
        return Document(tmp_path / "a.pdf", env=stand_in(tmp_path, f"print({word_boxes(pages)!r})"))

    return read_pages


STORY = [f"The crew of boat number {number} rowed home before the storm came." for number in range(100, 110)]


def test_columns_are_read_one_after_the_other(read):
    wrapped = textwrap.wrap(" ".join(STORY), 38)
    title = lines(["The regatta of the harbour clubs"], top=60, size=16)
    document = read(title + lines(wrapped[:9]) + lines(wrapped[9:], left=310))
    assert (document.texts, set(document.column("heading"))) == (STORY, {title[0][0]})


def test_a_sentence_runs_over_the_page_past_its_footer_and_footnote(read):
    wrapped = textwrap.wrap("Boats are old.[1] " + " ".join(STORY), 70)
    note = lines(["1 Most were built before the war."], top=700)
    footers = [lines([f"Regatta 2031, page {number} of 9"], top=760) for number in (7, 8)]
    document = read(lines(wrapped[:5]) + note + footers[0], lines(wrapped[5:]) + footers[1], [])
    assert document.texts == ["Boats are old.[1]", *STORY, note[0][0]]
    assert document.column("line") == [1] * 7 + [2] * 4 + [1]
    assert [page for page, _, _ in document.skipped] == [1, 2, 3]


def test_a_table_is_read_by_rows(read):
    def table(rows):
        return [(cell, 50 + 150 * column, top, 10) for top, *cells in rows for column, cell in enumerate(cells) if cell]

    header = (100, "Room", "Use", "Keeper")
    first = table(
        [header, (118, "Fjord", "Meetings and", "Mei"), (130, "", "interviews"), (148, "Delta", "", "Arturo")]
    )
    second = table([header, (118, "Bay", "Storage", "Jon")]) + lines(["All are locked."], top=150)
    assert read(first, second).texts == [
        "Room: Fjord, Use: Meetings and interviews, Keeper: Mei",
        "Room: Delta, Keeper: Arturo",
        "Room: Bay, Use: Storage, Keeper: Jon",
        "All are locked.",
    ]


def test_a_hyphen_goes_only_if_the_word_is_known_without_it(read):
    page = lines(["The harbour has a door by the har-", "bour wall, and its code is tulip-", "garden."])
    assert read(page).texts == ["The harbour has a door by the harbour wall, and its code is tulip-garden."]


def test_like_headings_on_each_page_stay_and_dot_leaders_go(read):
    pages = [
        lines([f"Week {week}"], top=50, size=16) + lines([f"Tea . . . . . . . {week}.10", f"Milk ........ {week}.20"])
        for week in (1, 2)
    ]
    assert read(*pages).texts == ["Week 1:\nTea: 1.10\nMilk: 1.20", "Week 2:\nTea: 2.10\nMilk: 2.20"]


def test_right_to_left_text_is_taken_in_the_order_of_pdftotext(tmp_path):
    (tmp_path / "a.pdf").write_text("content")
    boxes, plain = word_boxes([lines(["םלוע םולש"])] * 2), "\u202bשלום עולם\u202c\n\n\f\u202bבוקר טוב\u202c\n\f"
    script = f"sys.stdout.buffer.write({boxes.encode()} if '-bbox-layout' in sys.argv else {plain.encode()})"
    document = Document(tmp_path / "a.pdf", env=stand_in(tmp_path, script))
    assert (document.texts, document.column("line")) == (["שלום עולם", "בוקר טוב"], [1, 2])


def test_a_scan_is_refused(read):
    with pytest.raises(RefusedError, match="only pictures"):
        read([])


def test_the_converter_gets_the_content_and_never_the_name(tmp_path):
    path = tmp_path / "-f $(x); 'a'.pdf"
    path.write_text("content")
    script = "sys.exit(' '.join([*sys.argv[1:], sys.stdin.read()]))"
    with pytest.raises(RefusedError, match="pdftotext says: -bbox-layout -enc UTF-8 -eol unix - - content"):
        Document(path, env=stand_in(tmp_path, script))


def test_a_missing_or_endless_converter(tmp_path):
    (tmp_path / "a.pdf").write_text("content")
    with pytest.raises(RefusedError, match="install poppler"):
        Document(tmp_path / "a.pdf", env=with_path(tmp_path))
    with pytest.raises(RefusedError, match="too much text"):
        Document(tmp_path / "a.pdf", env=stand_in(tmp_path, "while True: print('a' * 1_000_000)"))


def test_a_damaged_file(tmp_path):
    (tmp_path / "a.pdf").write_text("no PDF")
    with pytest.raises(RefusedError, match=r"a\.pdf is damaged"):
        Document(tmp_path / "a.pdf", env=with_path(tool("pdftotext").parent))
