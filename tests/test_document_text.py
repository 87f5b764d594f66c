"""Typed text and .txt files as passages; files, folders and encodings. The samples are model-written."""

import os
import random
import re
import textwrap
import unicodedata

import pytest

from documents import Document, RefusedError, refusal, saved, typed

PROSE = {
    "English": [
        "My dentist is Dr. Okonkwo.",
        "The pump weighs 3.5 kg, i.e. less than the old one.",
        "J. R. R. Tolkien lived at No. 20 in the U.K.",
        "The shop closes at 6 p.m. on Fridays.",
        "Is it on example.com?",
        'She said "Go home. Sleep."',
        "Émile moved to St. Ives (see Fig. 3).",
        "42 people came!",
        "Prof. Wu and Mrs. Abara wrote to ilse.m@example.co.uk about v2.10.1.",
        "Run `ls . && echo Done. Bye` on 10.0.0.12.",
        "It cost approx. five euros at Acme Inc. in Sept. 2020.",
    ],
    "German": [
        "Frau Dr. Müller wohnt in der Hauptstr. 5 in Bremen.",
        "Sie hat am 3. Oktober Geburtstag.",
        "Wir kaufen z. B. Äpfel bzw. Birnen für ca. 20 Euro inkl. Versand.",
        "Das ist die sog. Abgeltungssteuer.",
        "Er sagte: „Komm her. Sofort.“",
        "Ab dem 1. Mai gilt Nr. 7 der Hausordnung.",
    ],
    "Spanish": [
        "La Sra. García vive en la Avda. Diagonal, núm. 14, con su hermano.",
        "¿Dónde trabaja el Dr. Pérez?",
        "¡Trabaja en EE. UU. desde 2019!",
        "Cobra 1.200,50 euros, p. ej. en diciembre.",
    ],
    "Russian": [
        "А. С. Пушкин родился в г. Москве в 1799 г. и жил на ул. Арбат.",
        "Лекцию читает проф. Иванов, т. е. наш декан.",
        "Где находится библиотека им. Ленина?",
        "Она стоит напротив станции.",
    ],
}
UNSPACED = {
    "Chinese": ["我有一只狗。", "它叫饼干，今年3.5岁！", "他说：“走吧。快点。”", "你住在哪里？", "网址是example.com。"],
    "Japanese": ["犬を飼っています。", "「行こう。今すぐ。」と彼は言った。", "版は３．５です。", "駅はどこですか？"],
}


@pytest.mark.parametrize("language", PROSE)
def test_sentences_are_the_same_at_any_line_width(language):
    sentences = PROSE[language]
    widths = range(40, 130)
    paragraphs = [textwrap.fill(" ".join(sentences), width, break_on_hyphens=False) for width in [*widths, 10_000]]
    assert typed("\n\n".join(paragraphs)).texts == sentences * len(paragraphs)


@pytest.mark.parametrize("language", UNSPACED)
def test_scripts_without_spaces(language):
    prose = "".join(UNSPACED[language])
    assert typed(prose).texts == UNSPACED[language]
    for width in range(36, 80):
        lines = [""]
        for piece in re.findall(r"(?:[a-z0-9.]+|.)[。，！？：」”]*", prose):
            columns = sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in lines[-1] + piece)
            lines[-1:] = [lines[-1], piece] if columns > width else [lines[-1] + piece]
        assert typed("\n".join(lines)).texts == UNSPACED[language], lines


def test_a_short_name_ends_a_sentence_if_the_paragraph_bears_that_out():
    sentences = ["Mara Novak lives in Oslo.", "Mara Novak programs in Perl.", "The cat of the house is Tom."]
    assert typed(" ".join(sentences)).texts == sentences
    assert typed("Müller is new. I met Prof. Müller today.").texts == ["Müller is new.", "I met Prof. Müller today."]


@pytest.mark.parametrize(
    "lines",
    [
        ["My dog is called Biscuit", "Ilse plays the bassoon", "Zorbium melts"],
        ["my dog is called rex", "my cat is called tom"],
        ["My dog is Rex.", "Ilse plays the bassoon"],
        ["The Wi-Fi password of the office on the second floor is tulip-4417", "Priya lives in Leeds"],
        ["My dog is called Biscuit", "Ilse plays the bassoon."],
        ["Door code: 4417", "Safe: 9921"],
        ["我的狗叫饼干", "我的猫叫汤姆"],
        [
            "The package starts in __init__.py.",
            "The alarm word is *Tr0ub*.",
            r"The share is \\nas\_private\#1.",
            "> 50 people need the big hall.",
            "# of desks in the annex is 40.",
        ],
        ["- 5 degrees is the limit."],
        ["3. Mai ist ihr Geburtstag."],
        ["<b>~~Bold~~</b> &amp; [a](b)  stay."],
    ],
)
def test_typed_lines_stay_apart_and_literal(lines):
    document = typed("\n".join(lines))
    assert (document.texts, document.column("line")) == (lines, list(range(1, len(lines) + 1)))
    assert (document.skipped, document.sources, set(document.column("source"))) == ([], [], {""})


def test_a_doubtful_stop_is_no_break():
    assert typed("Sie wohnt in Köln. Er nicht.").texts == ["Sie wohnt in Köln. Er nicht."]


def test_careless_typing():
    assert typed("my dog is rex.  my cat is tom").texts == ["my dog is rex.", "my cat is tom"]
    assert typed(" \n\n").passages == []
    assert typed("...").skipped == [(1, "...", "it has no words")]


def test_rules_hide_nothing():
    document = typed(
        "Kitchen\n~~~~~~~\nThe kettle is on the left.\n---\nThe mugs are above the sink\n---\nTea: red tin"
    )
    assert document.texts == [
        "The kettle is on the left.",
        "Kitchen: The mugs are above the sink",
        "Kitchen: Tea: red tin",
    ]
    assert [line for line, _, _ in document.skipped] == [2, 4, 6]


@pytest.mark.parametrize(
    "text",
    [
        "On call:\n- Mei\n- Arturo",
        "Einkauf\n• Milch\n• Brot\n  • Roggen",
        "Never do this:\n1) Drop the table.\n2) Deploy on a Friday.",
        "Our address:\n12 Long Road\nLeeds LS1 4AB",
        "Anna Meier\nPhone: 555 0101\nMail: anna@example.com",
    ],
)
def test_lines_that_belong_together(text):
    assert typed(text).texts == [text]


def test_paragraphs_with_the_same_labels_are_records():
    records = ["Name: Anna\nPhone: 555 0101", "Name: Bob\nPhone: 555 0102"]
    assert typed("\n\n".join(records)).texts == records


@pytest.mark.parametrize(("clause", "joint"), [("the crew of boat {} rowed home", ", "), ("第{}条船划回了家", "，")])
def test_a_long_sentence_is_split_at_its_clauses(clause, joint):
    sentence = joint.join(clause.format(number) for number in range(60)) + "."
    document = typed(sentence)
    assert joint[1:].join(document.texts) == sentence
    assert all(200 < len(text.encode()) <= 400 and text.endswith(joint[0]) for text in document.texts[:-1])
    assert document.column("before") == ["", *document.texts[:-1]]


PIECES = [" ", " ", " ", "\n", "\n", "\n\n", ". ", ": ", ":\n", ", ", "。", "\n- ", "\n  - ", "\n1. ", "\n# ", "\n## "]
PIECES += ["\n```\n", "`", "*", "~~", "\n> ", "\n---\n", "(", ")", '"', "<!-- ", " -->", "\n    ", "x" * 450 + " "]


@pytest.mark.parametrize("ending", ["txt", "md"])
def test_no_word_is_lost_and_no_passage_is_long(tmp_path, ending):
    rng = random.Random(1)
    words = set()
    for number in range(400):
        own = [f"{rng.choice('Wwé')}{number}n{index}q" for index in range(rng.choice([5, 40, 200]))]
        words.update(own)
        pieces = rng.sample(PIECES, rng.randint(1, 8))
        text = "".join(word + rng.choice(pieces) + " " * (index % 8 == 7) for index, word in enumerate(own))
        (tmp_path / f"{number}.{ending}").write_text(text)
    document = Document(tmp_path)
    found = " ".join(document.texts + document.column("heading") + [text for _, text, _ in document.skipped])
    assert words - set(re.findall(r"[Wwé]\d+n\d+q", found)) == set()
    assert all(0 < len(text.encode()) <= 400 and text == text.strip() for text in document.texts)


CLEAN = "Zoë lives at 12 Long Road.\n\nПароль: 4417\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        ("\ufeff" + CLEAN).encode("utf-16-le"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-be"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\u00a0").replace("Long", "Lo\u00adng\u200b"),
        CLEAN.replace("\n", " \t\n"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("4417", "\x1b[1;32m4417\x1b[0m"),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "A.MD"])
def test_files_are_read_however_they_were_saved(tmp_path, name, content):
    document = saved(tmp_path / name, content)
    assert (document.texts, document.column("line")) == (["Zoë lives at 12 Long Road.", "Пароль: 4417"], [1, 3])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", "x", "must end in .txt, .md"),
        ("a.txt", " \r\n", "a.txt holds nothing to teach"),
        ("a.txt", b"fine\nZo\xeb", "a.txt, line 2: this is not UTF-8"),
        ("a.txt", b"a\0b\0", "line 1: this is not UTF-8"),
        ("a.txt", b"\xff\xfea\0\n\0\0\xd8b\0", "line 2: this is not UTF-16"),
        pytest.param("a.txt", "a" * 1_000_001, "the text is longer than 1", id="long"),
        pytest.param("a.csv", "a" * 16_000_001, "is larger than", id="large"),
    ],
)
def test_refusals(tmp_path, name, content, cause):
    assert cause in refusal(tmp_path / name, content)


def test_folders_are_read_in_order_and_each_file_once(tmp_path):
    notes = tmp_path / "notes"
    for name in ["notes/b.txt", "notes/a/z.md", "notes/C.txt", "notes/.git/c.txt", "notes/d.png", "outside.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"This is {name}")
    (notes / "empty.txt").touch()
    (notes / "link.txt").symlink_to(tmp_path / "outside.txt")
    (notes / "loop").symlink_to(notes)
    os.mkfifo(notes / "pipe.txt")
    document = Document("notes", "notes/loop/b.txt", cwd=tmp_path)
    assert document.column("source") == [str(notes / name) for name in ["C.txt", "a/z.md", "b.txt"]]
    assert document.sources == [*document.column("source"), str(notes / "empty.txt")]
    skipped = [".git", "d.png", "empty.txt", "link.txt", "loop", "pipe.txt"]
    assert document.skipped_files == [str(notes / name) for name in skipped]
    assert Document(notes / "link.txt").sources == [str(tmp_path / "outside.txt")]


def test_a_missing_file_or_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(RefusedError, match=r"notes\.md: there is no such file"):
        Document(tmp_path / "notes.md")
    with pytest.raises(RefusedError, match="holds nothing to teach"):
        Document(tmp_path)
