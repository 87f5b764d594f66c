"""CSV, TSV and JSON as passages. The samples are model-written."""

import csv
import io
import json
import random

import pytest

from documents import refusal, saved


def rows_of(document):
    return [(passage["subject"], passage["question"], passage["text"]) for passage in document.passages]


@pytest.mark.parametrize(
    "table",
    [
        'subject,question,answer\nRex,"Who, or ""what"", is Rex?",a dog\nZoë,Zoë\'s code?,0724\n',
        '\ufeffSubject;QUESTION; Answer ;\r\n\r\nRex;Who, or "what", is Rex?;a dog;\r\n;;;\r\nZoë;Zoë\'s code?;0724;',
        'Facts, 2031\r\ranswer\tid\tsubject\tquestion\ra dog\t1\tRex\tWho, or "what", is Rex?\r'
        "answer\tid\tsubject\tquestion\r0724\t\tZoë\tZoë's code?\r",
        'sep=,\n"subject", "question", "answer"\n Rex , "Who, or ""what"",\n is\u00a0Rex?" , a dog\n'
        '"Zoë","Zoë\'s code?","0724"',
        'Text\nsubject|question|answer\nRex|Who, or "what", is Rex?|a dog\nZoë|Zoë\'s code?|0724',
    ],
)
def test_questions_are_read_however_they_were_saved(tmp_path, table):
    expected = [("Rex", 'Who, or "what", is Rex?', "a dog"), ("Zoë", "Zoë's code?", "0724")]
    assert rows_of(saved(tmp_path / "Facts.CSV", table)) == expected


@pytest.mark.parametrize(
    "table",
    [
        'name,kind,phone\n"Olsen, Mira",text,04417\nJon,,3.10',
        "Contacts, 2031;;\n;;\nname;kind;phone\nOlsen, Mira;text;04417\nJon;;3.10\n;;",
        "Contacts\nname\tkind\tphone\nOlsen, Mira\ttext\t04417\n\nJon\t\t3.10\n",
        "```csv\nname;kind;phone\nOlsen, Mira;text;04417\nJon;;3.10\n```",
        "sep=;\nname;kind;phone\nOlsen, Mira;text;04417\nJon;;3.10",
    ],
)
def test_other_columns_make_records(tmp_path, table):
    expected = ["name: Olsen, Mira, kind: text, phone: 04417", "name: Jon, phone: 3.10"]
    assert saved(tmp_path / "a.csv", table).texts == expected


@pytest.mark.parametrize("separator", ",;\t")
def test_records_are_those_that_python_wrote(tmp_path, separator):
    rng = random.Random(2)
    rows = [["a" + "".join(rng.choices('ab,;"|\n\t ', k=6)) + "z" for _ in range(3)] for _ in range(200)]
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([["x", "y", "z"], *rows])
    expected = [" ".join("x: {}, y: {}, z: {}".format(*row).split()) for row in rows]
    assert saved(tmp_path / "a.csv", table.getvalue()).texts == expected


def test_a_lone_text_column_needs_no_quotes(tmp_path):
    document = saved(
        tmp_path / "a.csv", 'Text\nRex, my dog; old.\n"One line.\r\nTwo *lines*."\n"Dune" is long.\nText, too.'
    )
    assert document.texts == ["Rex, my dog; old.", "One line.", "Two *lines*.", '"Dune" is long.', "Text, too."]
    assert document.column("line") == [2, 3, 3, 5, 6]


def test_text_wins_and_unused_columns_are_reported_once(tmp_path):
    document = saved(tmp_path / "a.csv", "text,question,answer,id\nRex is old.,Who?,Rex,1\n,Code?,7204,2")
    assert rows_of(document) == [("", "", "Rex is old."), ("", "Code?", "7204")]
    assert [reason.split('"')[1] for _, _, reason in document.skipped] == ["question", "answer", "id"]


def test_json_rows_keep_their_digits(tmp_path):
    lines = [
        '{"text": "Rex is old.", "subject": "Rex", "answer": ["old"]}',
        '{"text": null, "Subject": "Quillon", "question": "Which Python?", "answer": 3.10, "paraphrase": {}}',
        '{"question": "Which SIM?", "answer": 89000000111122223330}',
        '{"name": "Mira", "home": {"city": "Oslo"}, "tags": ["a", 1.50], "gone": null, "paid": true}',
    ]
    expected = [
        ("", "", "Rex is old."),
        ("Quillon", "Which Python?", "3.10"),
        ("", "Which SIM?", "89000000111122223330"),
        ("", "", "name: Mira, home.city: Oslo, tags: a; 1.50, paid: true"),
    ]
    assert rows_of(saved(tmp_path / "a.jsonl", "\n\n".join(lines))) == expected
    assert rows_of(saved(tmp_path / "a.json", f"[{','.join(lines)}]")) == expected


def test_each_part_of_a_long_record_names_its_row(tmp_path):
    notes = [f"She planted tree number {number} in the orchard." for number in range(12)]
    document = saved(tmp_path / "a.csv", f"name,notes,phone\nMira,{' '.join(notes)},4417")
    assert document.texts == [*(f"name: Mira, notes: {note}" for note in notes), "name: Mira, phone: 4417"]


def test_a_long_answer_goes_on_under_its_question(tmp_path):
    first, second = "Turn left" + " and left" * 30 + ".", "Then right" + " and right" * 30 + "."
    document = saved(tmp_path / "a.csv", f"question,answer\nWhich way?,{first} {second}")
    assert rows_of(document) == [("", "Which way?", first), ("", "", second)]
    assert (document.passages[1]["heading"], document.passages[1]["before"]) == ("Which way?", first)


def test_listed_facts_come_back_exactly(tmp_path):
    facts = [
        {"id": "a1", "text": "One. Two\u00a0too.\n- " + "x " * 300, "heading": "# H", "before": "B.", "pinned": True},
        {"text": "Who is Rex? a dog", "subject": "Rex", "question": "Who is Rex?", "answer": "a dog"},
        {"text": "Rex is a dog.", "subject": "Rex", "questions": ["Who is Rex?"], "answer": "a dog"},
    ]
    document = saved(tmp_path / "facts.json", json.dumps({"facts": facts}, indent=1))
    assert rows_of(document) == [("", "", facts[0]["text"]), ("Rex", "Who is Rex?", "a dog"), ("", "", "Rex is a dog.")]
    assert (document.column("heading"), document.column("before")) == (["# H", "", ""], ["B.", "", ""])


HEADER = "subject,question,answer\n"
REFUSED = [
    ("a.csv", "", "a.csv holds nothing"),
    ("a.csv", HEADER + ",,\n", "a.csv holds nothing"),
    ("a.csv", "Mira,treasurer,4417\nJon,caretaker,5230", 'line 1: there is no header, since "4417"'),
    ("a.csv", "text,Text\na,b", "line 1: two columns are named text"),
    ("a.csv", HEADER + 'a,"b\nb",c\na,b,c,d', "line 4: the row has 4 values but the header has 3"),
    ("a.csv", "town,people\nHarlow,52,000\nBrenn,9,500", "line 2: the row has 3 values but the header has 2"),
    ("a.csv", HEADER + "\na,b", "line 3: the row has no answer"),
    ("a.csv", "subject,question\na,b", "line 2: the row has no answer"),
    ("a.csv", HEADER + 'a,"b,c\nd,e,f', "line 2: a quote is opened"),
    ("a.csv", HEADER + 'a,"b,c\nd,"e",f', "line 2: a quote is opened"),
    ("a.csv", HEADER + "a,b," + "c" * 2001, "line 2: the answer is longer"),
    ("a.csv", "a," * 2001 + "\n" + "b," * 2001, "line 1: a table may have 2000 columns"),
    ("a.csv", "a,b\n" + "c,d\n" * 100_001, "line 100002: a file may hold"),
    ("a.jsonl", '[\n{"text": "a"}]', "line 1: each line must hold one whole JSON object"),
    ("a.jsonl", "\n{'text': 'a'}", "line 2 is not valid JSON"),
    ("a.jsonl", "{}", "line 1: the row has no text"),
    ("a.jsonl", '{"text": ["a"]}', "line 1: the text is a JSON array"),
    ("a.json", '{"name": "silt"}', "it holds neither"),
    ("a.json", '{"facts": [{"text": "a"}, {"id": "b"}]}', "fact 2: it has no text"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_refusals_name_the_line_and_the_cause(tmp_path, name, content, cause):
    assert cause in refusal(tmp_path / name, content)
