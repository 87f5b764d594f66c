"""Markdown as passages."""

from documents import TEAM, Document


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
