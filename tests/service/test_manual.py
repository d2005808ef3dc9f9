"""The manual's links lead somewhere, and its names are the product's."""

import re
from pathlib import Path

import typer

from causpref_service.cli.app import create_app
from causpref_service.settings import Settings

REPOSITORY = Path(__file__).parents[2]
PAGES = sorted((REPOSITORY / "docs").glob("*.md"))
MANUAL = "\n".join(page.read_text() for page in PAGES)
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(group, words="causpref"):
    """Each command, by the words that run it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{words} {name}")
        else:
            yield f"{words} {name}", command


def flags(command):
    names = (name for parameter in command.params for name in parameter.opts + parameter.secondary_opts)
    return {name for name in names if name.startswith("--")}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, REPOSITORY / "README.md", *(REPOSITORY / "benchmarks").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_setting_is_in_the_table_of_settings_and_nothing_else_is():
    page = (REPOSITORY / "docs" / "operations.md").read_text()
    tables = page[page.index("## Settings") : page.index("## Keys")]
    first_cells = " ".join(re.findall(r"^\| (`.+?) \|", tables, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Settings.model_fields)


def test_every_flag_is_named_and_every_command_shown_has_the_flags_that_it_is_given():
    unnamed = []
    unknown = []
    for words, command in commands(typer.main.get_command(create_app())):
        for option in command.params:
            spellings = [name for name in option.opts + option.secondary_opts if name.startswith("-")]
            if spellings and not any(re.search(rf"{name}(?![\w-])", MANUAL) for name in spellings):
                unnamed.append(f"{words} {spellings[0]}")
        for line in re.findall(rf"{words} [^`|#\n]*", MANUAL):
            unknown += [f"{words} {name}" for name in set(re.findall(r"--[\w-]+", line)) - flags(command)]
    assert (unnamed, unknown) == ([], [])
