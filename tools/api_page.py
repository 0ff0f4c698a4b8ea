"""Write docs/api.md: each public name's signature and docstring."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("cogbottle.il", "cogbottle.sam", "cogbottle.sparo", "cogbottle")
OPENING = """# API reference

<!-- Written by tools/api_page.py from the docstrings. -->

Every public name. [The library](library.md) shows them at work.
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


def entry(name: str, thing: Any) -> str:
    first, _, rest = inspect.cleandoc(thing.__doc__).partition("\n\n")
    if isinstance(thing, type) and hasattr(thing, "__dataclass_fields__"):
        called = name + str(inspect.signature(thing)).removesuffix(" -> None")
    else:
        called = signature(name, vars(thing)["__init__"] if isinstance(thing, type) else thing)
    details = f"\n```text\n{rest}\n```\n" if rest else ""
    return f"### `{name}`\n\n{first}\n\n```python\n{called}\n```\n{details}"


def page() -> str:
    parts = [OPENING]
    for package in map(import_module, PACKAGES):
        parts.append(f"## `{package.__name__}`\n")
        names = [*package.__all__, *getattr(package, "_WITH_EXTRAS", ())]
        parts += [entry(name, getattr(package, name)) for name in names]
    return "\n".join(parts)


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(page(), "utf-8")
