"""docx files, written here with the markup that Word uses. test_document_writers.py reads those of other programs."""

import io
import zipfile

import pytest

from documents import refusal, saved

SCHEMAS = "http://schemas.openxmlformats.org"
KINDS = f"{SCHEMAS}/officeDocument/2006/relationships"
NAMESPACES = f'xmlns="{SCHEMAS}/wordprocessingml/2006/main" xmlns:r="{KINDS}"'
PARTS = {
    "styles": """<style styleId="berschrift1"><name val="heading 1"/><pPr><outlineLvl val="0"/></pPr></style>
        <style styleId="Own"><basedOn val="berschrift1"/></style><style styleId="Loop"><basedOn val="Loop"/></style>
        <style styleId="Gone"><rPr><strike/></rPr></style><style styleId="Verzeichnis"><name val="toc 1"/></style>
        <style styleId="Key"><rPr><rFonts ascii="Consolas"/></rPr></style>""",
    "numbering": """<abstractNum abstractNumId="0">
        <lvl ilvl="0"><start val="3"/><numFmt val="decimal"/><lvlText val="%1."/></lvl>
        <lvl ilvl="1"><numFmt val="lowerLetter"/><lvlText val="%1%2)"/></lvl></abstractNum>
        <abstractNum abstractNumId="1"><lvl ilvl="0"><numFmt val="bullet"/><lvlText val="☐"/></lvl></abstractNum>
        <num numId="1"><abstractNumId val="0"/></num><num numId="2"><abstractNumId val="1"/></num>""",
    "footnotes": '<footnote id="2"><p><r><t>Only on weekdays is that so.</t></r></p></footnote>',
    "header": "<p><r><t>Halden Ltd</t></r></p>",
}


def relationships(*entries):
    return f"<Relationships>{''.join(f'<Relationship {entry}/>' for entry in entries)}</Relationships>"


def docx(body, prologue=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", relationships(f'Id="a" Type="{KINDS}/officeDocument" Target="/word/main.xml"'))
        archive.writestr("word/main.xml", f"{prologue}<document {NAMESPACES}><body>{body}</body></document>")
        link = f'Id="link" Type="{KINDS}/hyperlink" Target="https://example.com/a" TargetMode="External"'
        parts = (f'Id="{kind}" Type="{KINDS}/{kind}" Target="{kind}.xml"' for kind in PARTS)
        archive.writestr("word/_rels/main.xml.rels", relationships(link, *parts))
        for kind, content in PARTS.items():
            archive.writestr(f"word/{kind}.xml", f"<{kind} {NAMESPACES}>{content}</{kind}>")
    return buffer.getvalue()


def run(words, settings=""):
    return f"<r><rPr>{settings}</rPr><t>{words}</t></r>"


def paragraph(*runs, settings=""):
    return f"<p><pPr>{settings}</pPr>{''.join(piece if piece[0] == '<' else run(piece) for piece in runs)}</p>"


def item(words, number, level=0):
    return paragraph(words, settings=f'<numPr><ilvl val="{level}"/><numId val="{number}"/></numPr>')


def row(*cells):
    return "<tr>" + "".join(f"<tc>{cell if cell[0] == '<' else paragraph(cell)}</tc>" for cell in cells) + "</tr>"


def field(kind):
    return f'<r><fldChar fldCharType="{kind}"/></r>'


def test_structure(tmp_path):
    merged = '<tcPr><vMerge val="restart"/></tcPr>' + paragraph("Red")
    body = [
        paragraph("Office 1", settings='<pStyle val="Verzeichnis"/>'),
        paragraph("Office", settings='<pStyle val="Own"/>'),
        paragraph("The door opens at nine.", '<r><footnoteReference id="2"/></r>', settings='<pStyle val="Loop"/>'),
        *[item("Stop", 1), item("the mailer", 1, 1), item("Start", 1), item("The rent is paid", 2)],
        "<tbl>" + row(paragraph(run("Team", "<b/>")), paragraph(run("Desk", "<b/>"))),
        row(merged, "1") + row("<tcPr><vMerge/></tcPr><p/>", "2") + "</tbl>",
        paragraph(run("Anna", "<b/>")),
        "<sdt><sdtContent>" + paragraph("Phone: 555 0101") + "</sdtContent></sdt>",
    ]
    document = saved(tmp_path / "a.docx", docx("".join(body)))
    assert list(zip(document.column("line"), document.texts, strict=True)) == [
        (3, "The door opens at nine."),
        (4, "Office:\n3. Stop\n  3a) the mailer\n4. Start"),
        (7, "Office:\n- [ ] The rent is paid"),
        (10, "Team: Red, Desk: 1"),
        (12, "Team: Red, Desk: 2"),
        (3, "Only on weekdays is that so."),
        (15, "Anna: Phone: 555 0101"),
    ]
    assert document.column("heading")[-2:] == ["Office", "Anna"]
    assert [text for _, text, _ in document.skipped] == ["Office 1", "Halden Ltd"]


@pytest.mark.parametrize(
    ("runs", "text", "skipped"),
    [
        (
            ["It is on ", run("Mon", "<strike/>"), run("day", '<rStyle val="Gone"/>'), " Friday."],
            "It is on Friday.",
            ["Monday"],
        ),
        ([run("It stays.", '<rStyle val="Gone"/><strike val="0"/>')], "It stays.", []),
        (["Code ", "<del><r><delText>11</delText></r></del>", f"<ins>{run('22')}</ins>"], "Code 22", ["11"]),
        (["Shown", run(" secret", "<vanish/>")], "Shown", ["secret"]),
        (["Run ", run("make ", '<rStyle val="Key"/>'), run("ship", '<rStyle val="Key"/>')], "Run `make ship`", []),
        (
            ["10", run("3", '<vertAlign val="superscript"/>'), " ", '<r><sym font="Symbol" char="F06D"/></r>', "g"],
            "10^3 μg",
            [],
        ),
        ([f'<hyperlink r:id="link">{run("Wiki")}</hyperlink>'], "Wiki (https://example.com/a)", []),
        (
            [
                field("begin"),
                '<r><instrText> HYPERLINK "https://example.com/b" </instrText></r>',
                field("separate"),
                "Wiki",
                field("end"),
            ],
            "Wiki (https://example.com/b)",
            [],
        ),
        (
            ["Take ", f"<oMath><f><num>{run('1')}</num><den>{run('2')}</den></f></oMath>", " pill"],
            "Take […] pill",
            ["12"],
        ),
    ],
)
def test_runs(tmp_path, runs, text, skipped):
    document = saved(tmp_path / "a.docx", docx(paragraph(*runs)))
    assert (document.texts, [words for _, words, _ in document.skipped]) == ([text], [*skipped, "Halden Ltd"])


def test_entities_are_neither_fetched_nor_expanded(tmp_path):
    (tmp_path / "other.txt").write_text("elsewhere")
    for entity in [f'SYSTEM "file://{tmp_path}/other.txt"', '"' + "a" * 100 + '"']:
        content = docx(paragraph("&e;"), f"<!DOCTYPE document [<!ENTITY e {entity}>]>")
        assert "declares XML entities" in refusal(tmp_path / "a.docx", content)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"\xd0\xcf\x11\xe0 an older or an encrypted file", "has a password or is no docx"),
        (lambda: docx(paragraph("a"))[:-30], "is damaged"),
        (lambda: docx("<p>"), "is damaged"),
        (lambda: docx("<p>" * 300 + "</p>" * 300), "is damaged"),
        (lambda: docx(" " * 50_000_001), "unpacks to more than 50"),
        (lambda: docx("<p/>" * 2_000_001), "more than 2000000 tags"),
        (lambda: docx(paragraph("a" * 1000) * 1001), "the text is longer"),
    ],
    ids=range(7),
)
def test_refusals(tmp_path, make, cause):
    assert cause in refusal(tmp_path / "a.docx", make())
