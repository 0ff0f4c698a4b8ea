"""Write docs/api.md: each public name's signature and docstring, and its example in the manual."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("cogbottle.il", "cogbottle.sam", "cogbottle.sparo", "cogbottle")
TOUR = ("docs/library.md", "docs/frameworks.md")
OPENING = """# API reference

<!-- Written by tools/api_page.py, from the docstrings and the manual. Edit those, and run it. -->

Every public name, with its arguments and an example. The examples are lines of
[the library's tour](library.md) and of [SAM in other frameworks](frameworks.md), which set up
their inputs.
"""


def signature(name: str, function: Any) -> str:
    """As the source has it, with one argument to a line."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    lines, last = [], None
    arguments = [node for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    types = {a.arg: ast.unparse(a.annotation) for a in arguments if a.annotation}
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and last not in (each.kind, each.VAR_POSITIONAL):
            lines.append("*")
        last = each.kind
        if each.name != "self":
            typed = each.name + (f": {types[each.name]}" if each.name in types else "")
            value = "..." if callable(each.default) else repr(each.default)
            default = "" if each.default is each.empty else f" = {value}"
            stars = "*" * (each.kind == each.VAR_POSITIONAL) + "**" * (
                each.kind == each.VAR_KEYWORD
            )
            lines.append(stars + typed + default)
    result = ast.unparse(definition.returns) if definition.returns else "None"
    inside = "".join(f"    {line},\n" for line in lines)
    return f"{name}(\n{inside})" + ("" if result == "None" else f" -> {result}")


def example(name: str, tour: str) -> str:
    """The first paragraph of the tour's code that calls `name`."""
    for block in re.findall(r"```python\n(.*?)```", tour, re.DOTALL):
        for paragraph in block.split("\n\n"):
            if re.search(rf"(?<![\w.]){name}\(", paragraph):
                return str(paragraph.strip())
    raise SystemExit(f"docs/library.md has no example that calls {name}")


def entry(name: str, thing: Any, tour: str) -> str:
    first, _, rest = inspect.cleandoc(thing.__doc__).partition("\n\n")
    if isinstance(thing, type) and hasattr(thing, "__dataclass_fields__"):
        called = name + str(inspect.signature(thing)).removesuffix(" -> None")
    else:
        called = signature(name, vars(thing)["__init__"] if isinstance(thing, type) else thing)
    details = f"```text\n{rest}\n```\n\n" if rest else ""
    shown = f"For example:\n\n```python\n{example(name, tour)}\n```\n"
    return f"### `{name}`\n\n{first}\n\n```python\n{called}\n```\n\n{details}{shown}"


def page() -> str:
    tour, parts = "\n".join((ROOT / name).read_text("utf-8") for name in TOUR), [OPENING]
    for package in map(import_module, PACKAGES):
        parts.append(f"## `{package.__name__}`\n")
        names = [*package.__all__, *getattr(package, "_WITH_EXTRAS", ())]
        parts += [entry(name, getattr(package, name), tour) for name in names]
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(page(), "utf-8")
