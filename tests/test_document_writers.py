"""The same notes as pandoc and LibreOffice write them must give the same passages. Run by ./test --documents."""

import shutil
import subprocess

import pytest

from documents import TEAM, Document, tool, with_path

# Model-written.
MORE = """
## History

The platform team was founded in 2019 by Dr. Ilse Marchetti, who had run the payments group for six years before that.
It moved to the office in Harbour Street after the flood of 2021, and has stayed there since, although the lease with
Brandt Properties is reviewed every second spring.

Die Küche liegt z. B. für Gäste im 2. Stock des Hauses. Ключи хранятся у проф. Иванова в кабинете.

## People

- Anna
    - Phone: 555 0101
- Bob
    - Phone: 555 0102

## Rooms

| Room | Use | Keeper |
|---|---|---|
| Fjord | Meetings of the whole team, and interviews with candidates who come from far away by train | Mei |
| Delta | | Arturo |
"""
STRUCK = """
## Changes

The review is on ~~Monday~~ Tuesday. The code is ~~4417~~9921, and the ~~official~~staff door is open ~~at night~~.

~~The old office was in Dock Street, where the team stayed until the flood of 2021 reached the second floor and the
lease was given up.~~ The new one is dry.
"""
# What a PDF file or LibreOffice's HTML does not keep.
MARKED = """
## Tasks

See [the wiki](https://example.com/team) for more.

- [ ] The rent is paid
- [x] The lease is signed

To restart the mailer:

```
systemctl restart mailer
  journalctl -u mailer
```
"""


def pandoc(source, ending):
    target = source.with_suffix(ending)
    subprocess.run([tool("pandoc"), "--standalone", "--metadata=pagetitle:Notes", source, "-o", target], check=True)
    return target


@pytest.fixture(scope="module")
def libreoffice(tmp_path_factory):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not on the PATH")
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('profile').as_uri()}"

    def convert(source, ending):
        command = ["soffice", profile, "--headless", "--convert-to", ending, "--outdir", source.parent, source]
        subprocess.run(command, check=True, capture_output=True, timeout=600)
        return source.with_suffix(f".{ending}")

    return convert


def notes(folder, extra=""):
    (folder / "notes.md").write_text(TEAM.read_text() + MORE + extra)
    return folder / "notes.md"


def passages(path):
    document = Document(path, env=with_path(tool("pdftotext").parent))
    return [(passage["text"], passage["heading"], passage["before"]) for passage in document.passages]


def without_backticks(found):
    return [[field.replace("`", "") for field in passage] for passage in found]


@pytest.mark.parametrize("ending", [".docx", ".html"])
def test_files_of_pandoc(tmp_path, ending):
    source = notes(tmp_path, STRUCK + MARKED)
    assert passages(pandoc(source, ending)) == passages(source)


def test_docx_of_libreoffice(tmp_path, libreoffice):
    source = notes(tmp_path, STRUCK + MARKED)
    assert passages(libreoffice(pandoc(source, ".odt"), "docx")) == passages(source)


@pytest.mark.parametrize("ending", ["html", "pdf"])
@pytest.mark.parametrize("original", [".docx", ".odt"])
def test_exports_of_libreoffice(tmp_path, libreoffice, original, ending):
    source = notes(tmp_path, STRUCK)
    exported = libreoffice(pandoc(source, original), ending)
    assert without_backticks(passages(exported)) == without_backticks(passages(source))
