"""Write docs/bibliography.md from bibliography.toml and the notebooks' Sources sections."""

import re
import tomllib
from dataclasses import dataclass, field

import lessons

PAGE = lessons.ROOT / "docs/bibliography.md"
ALL_SOURCES = ("ch1_motivation/datasets/humans", "ch5_outlook/l05_reading")  # from top to bottom
OPENING = """\
# Bibliography

<!-- Written by tools/bibliography.py. Edit tools/bibliography.toml, and run that. -->

Every source that the course cites, once, with the lessons that cite it. To choose among them, see
[what to read next](../nbs/ch5_outlook/l05_reading.ipynb)."""


@dataclass(frozen=True)
class Source:
    title: str
    authors: str = ""
    where: str = ""
    note: str = ""
    url: str = ""
    also: list[str] = field(default_factory=list)
    looked_up: bool = False

    def cited_in(self, text: str) -> bool:
        return any(name.lower() in text.lower() for name in (self.title, *self.also))

    def __str__(self) -> str:
        title = f"*{self.title}*" if self.authors else f"`{self.title}`"
        title = f"[{title}]({self.url})" if self.url else title
        authors = f"**{self.authors.rstrip('.')}.** " if self.authors else ""
        stop = "" if self.title.endswith("?") else "."
        return f"{authors}{title}{stop} {self.where or self.note}."


def sources() -> dict[str, list[Source]]:
    declared = tomllib.loads((lessons.ROOT / "tools/bibliography.toml").read_text("utf-8"))
    return {part: [Source(**each) for each in listed] for part, listed in declared.items()}


def sections() -> dict[str, str]:
    "The part of each notebook that lists its sources, for those that have one."
    found = {}
    for name in lessons.names():
        prose = lessons.prose(name)
        if name in ALL_SOURCES:
            found[name] = prose
        elif section := re.search(r"(?ms)^## (?:Sources?|Credit)$(.*?)(?=^## |^Next:|\Z)", prose):
            found[name] = section[1]
    return found


def page() -> str:
    citing = {name: lessons.plain(text) for name, text in sections().items()}
    blocks = [OPENING]
    for part, listed in sources().items():
        blocks.append(f"## {part}")
        for source in listed:
            links = [lessons.link(name) for name, text in citing.items() if source.cited_in(text)]
            blocks.append(f"{source}\\\nCited in: {' · '.join(links)}")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
