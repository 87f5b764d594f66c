"""The layout of PDF pages. Cases run with a stand-in for pdftotext, and after ./test --documents with poppler."""

import html
import sys
import textwrap

import pytest

from documents import Document, RefusedError, tool, with_path

ADVANCE = 0.6  # of every letter of Courier, in font sizes


def lines(texts, left=50, top=100, size=10, pitch=12):
    return [(text, left, top + index * pitch, size) for index, text in enumerate(texts) if text]


def make_pdf(pages, behind="", over="", entries=""):
    """`behind` and `over` are drawn on each page, and `entries` are added to its dictionary."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Courier>>"]
    for page in pages:
        drawn = "".join(
            f"BT/F {size} Tf {left} {800 - top} Td<{text.encode().hex()}>Tj ET\n" for text, left, top, size in page
        )
        drawn = f"q {behind} Q\n{drawn}{over}"
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {len(objects)} 0 R{entries}>>"
        )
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


def stand_in(folder, script, svg="<svg/>"):
    (folder / "pdftocairo").write_text(f"#!/bin/sh\necho '{svg}'\n")
    (folder / "pdftocairo").chmod(0o755)
    (folder / "pdftotext").write_text(f"#!{sys.executable} -IS\nimport sys\n{script}\n")
    (folder / "pdftotext").chmod(0o755)
    return with_path(folder)


def drawing(page, behind, over):
    """What pdftocairo -svg prints for a page with these rectangles."""

    def paths(boxes):
        return "".join(
            f'<path d="M {x} {y} L {x + w} {y} L {x + w} {y + h} L {x} {y + h} Z M {x} {y} "/>' for x, y, w, h in boxes
        )

    glyphs = "".join(
        f'<use href="#glyph-0-0" x="{left + index * size * ADVANCE}" y="{top}"/>'
        for text, left, top, size in page
        for index in range(len(text))
    )
    return f"<svg>{paths(behind)}<g>{glyphs}</g>{paths(over)}</svg>"


def rectangles(boxes):
    return "".join(f"{left} {800 - top - height} {width} {height} re f\n" for left, top, width, height in boxes)


def through(line, words, rise=3, thickness=0.6):
    """A rectangle along these words of a line in 10 points."""
    text, left, top, _ = line
    return left + 6 * text.index(words), top - rise - thickness / 2, 6 * len(words), thickness


@pytest.fixture(params=["stand-in", "poppler"])
def read(request, tmp_path):
    def read_pages(*pages, behind=(), over=()):
        (tmp_path / "a.pdf").write_text(make_pdf(pages, rectangles(behind), rectangles(over)))
        if request.param == "poppler":
            return Document(tmp_path / "a.pdf", env=with_path(tool("pdftotext").parent))
        env = stand_in(tmp_path, f"print({word_boxes(pages)!r})", drawing(pages[0], behind, over))
        return Document(tmp_path / "a.pdf", env=env)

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


def test_struck_out_letters_are_skipped(read):
    texts = ["The review is on Monday Tuesday.", "The code is 44179921 or 7.", "", "Bring:", "- a torch", "- a rope"]
    page = lines(texts)
    over = [through(page[0], "Monday"), through(page[1], "4417"), through(page[1], " or 7")]
    document = read(page, over=over, behind=[through(page[3], "a torch")])
    assert document.texts == ["The review is on Tuesday.", "The code is 9921.", "Bring:\n- a rope"]
    assert document.skipped == [(1, words, "struck out") for words in ("Monday", "4417 or 7", "a torch")]


def test_other_lines_strike_nothing_out(read):
    page = lines(STORY[:5], pitch=20) + [("2", 50 + 6 * len(STORY[0]), 102.5, 6)]
    underline, border = (50, 100.7, 400, 0.5), through(page[1], STORY[1], rise=8)
    highlight, ruled_paper = through(page[2], "crew", thickness=6), (10, 157, 580, 0.5)
    document = read(page, over=[underline, border, highlight, (100, 165, 0.5, 30)], behind=[ruled_paper])
    assert (document.texts, document.skipped) == (read(page).texts, [])


def annotation(kind, more=""):
    corners = "/Rect[110 698 146 708]/QuadPoints[110 708 146 708 110 698 146 698]"
    return f"<</Type/Annot/Subtype/{kind}/F 4/C[1 0 0]{corners}{more}>>"


@pytest.mark.parametrize(
    ("over", "entries"),
    [
        ("", f"/Annots[{annotation('StrikeOut')}]"),
        ("", f"/Annots[{annotation('StrikeOut', '/CA 0.5')}{annotation('Highlight') * 40}]"),
        ("2 0 0 2 0 0 cm 0.3 w 55 351.4 m 73 351.6 l S", "/CropBox[20 30 500 750]"),
        ("0.5 w 110 702 m 146 702 l 110 704 m 146 704 l S", "/MediaBox[10 10 900 1000]"),
    ],
    ids=["annotation", "among highlights", "scaled and cropped", "double"],
)
def test_lines_as_other_programs_draw_them(tmp_path, over, entries):
    (tmp_path / "a.pdf").write_text(make_pdf([lines(["Come on a Monday Tuesday."])], over=over, entries=entries))
    assert Document(tmp_path / "a.pdf", env=with_path(tool("pdftotext").parent)).texts == ["Come on a Tuesday."]


def test_a_line_of_right_to_left_text_goes_if_part_of_it_is_struck_out(tmp_path):
    (tmp_path / "a.pdf").write_text("content")
    page = lines(["םלוע םולש", "בוט רקוב"])
    boxes, plain = word_boxes([page]), "שלום עולם\nבוקר טוב\n\f"
    script = f"sys.stdout.buffer.write({boxes.encode()} if '-bbox-layout' in sys.argv else {plain.encode()})"
    env = stand_in(tmp_path, script, drawing(page, [], [through(page[0], "םלוע")]))
    document = Document(tmp_path / "a.pdf", env=env)
    assert (document.texts, document.skipped) == (["בוקר טוב"], [(1, "שלום עולם", "part of it is struck out")])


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
