"""The examples of the pages that are not followed as a whole."""

import re
import tomllib

import pytest
from harness import ROOT
from manual import blocks

from martetl.project.decode import decoded
from martetl.project.project import NAMED_SECTIONS

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]


def test_every_setting_in_the_manual_exists():
    problems, sections = [], 0
    for block in (block for page in PAGES for block in blocks(page, "toml")):
        for key, named in tomllib.loads(re.sub(r"\$\{.*?\}", "https://set.example", block.text)).items():
            for name, settings in named.items() if key in NAMED_SECTIONS else ():
                decoded(settings, NAMED_SECTIONS[key], f"{block.place} {key}.{name}", problems)
                sections += 1
    assert (problems, sections > 20) == ([], True)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text())
    assert [link for link in links if not (ROOT / page).parent.joinpath(link).exists()] == []


def test_the_hook_the_checks_and_the_as_of_query(project):
    project.source.sql("""CREATE TABLE cases (case_id int PRIMARY KEY, age int, country text, received_on date);
        INSERT INTO cases VALUES (1, 9, 'NO', '2020-01-01'), (2, 40, 'NO', '2020-01-01')""")
    [config], [select] = blocks("README.md", "toml"), blocks("README.md", "sql")
    checks = blocks("docs/hooks.md", "toml")[-1].text.partition("\n")[2]
    project.config(config.text.replace("safety", "src").replace("[hooks]", f"{checks}[hooks]"))
    project.file("sql/reporting/cases_by_country.sql", select.text)
    project.file("sql/reporting/rm_drug.sql", "SELECT 1 AS case_id")
    project.file("sql/schema/rm_case.sql", "ALTER TABLE rm_case ADD is_child boolean")
    project.file("sql/procedures/fill.sql", blocks("docs/hooks.md", "sql")[0].text)
    run = project.run().run
    assert (run.status, project.mart.sql("TABLE mart.cases_by_country")) == ("SUCCEEDED", [("NO", 2)])
    [as_of] = blocks("docs/incremental.md", "sql")
    rows = project.mart.dicts(
        "SET search_path = mart;" + as_of.text.replace("2026-03-01 00:00Z", str(run.published_at))
    )
    assert {row["case_id"]: row["is_child"] for row in rows} == {1: True, 2: False}
