"""Write docs/commands.md from the command's own parser."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from cogbottle.cli.commands import build_parser

PAGE = Path(__file__).resolve().parents[1] / "docs/commands.md"
OPENING = """\
# Commands

<!-- Written by tools/commands_page.py. Edit nbs/cli/commands.ipynb, and run that. -->

`python -m cogbottle` is the same command, and `cogbottle --version` prints the version. Results
go to standard output and progress to standard error. The exit status is 0 for success, 1 when
`data check` finds problems, 2 for a mistake in the command or its files, 130 after Ctrl-C and
143 after SIGTERM."""


def usage(action: argparse.Action) -> str:
    return " ".join(str(word) for word in (*action.option_strings, action.metavar) if word)


def sections(parser: argparse.ArgumentParser, purpose: str = "") -> Iterator[str]:
    """One for each command at or beneath `parser`."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action._choices_actions:
                yield from sections(action.choices[command.dest], str(command.help))
            return
    rows = [f"| `{usage(a)}` | {a.help} |" for a in parser._actions if a.dest != "help"]
    table = "\n".join(["| argument | meaning |", "|---|---|", *rows])
    yield f"## `{parser.prog}`\n\n{purpose[0].upper()}{purpose[1:]}.\n\n{table}"


def page() -> str:
    return "\n\n".join([OPENING, *sections(build_parser())]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
