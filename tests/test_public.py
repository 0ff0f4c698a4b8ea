"""The public names, signatures, commands and recipes are those in public.yaml.

Run this file with Python to pin what is new. It never unpins anything.
"""

import argparse
import inspect
import sys
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import cogbottle
from cogbottle.cli.catalogue import RECIPES, find_recipe
from cogbottle.cli.commands import build_parser

PINS = Path(__file__).with_name("public.yaml")
HEADER = "# What users rely on. To pin additions: python tests/test_public.py\n"


def parameters(function):
    """What a caller must give, then each thing that they may. "@2" is a position."""
    needed, optional = [], []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        text = str(each.replace(annotation=each.empty))
        if inspect.isfunction(each.default):  # its repr holds an address
            text = f"{each.name}=a function"
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            text += f"@{place}" + (" only" if each.kind == each.POSITIONAL_ONLY else "")
        is_needed = each.default is each.empty and not text.startswith("*")
        (needed if is_needed else optional).append(text)
    return [" ".join(["needs", *needed]), *optional]


def methods(cls):
    """Those of our own, inherited or not. PyTorch answers for the rest."""
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        is_public = name in ("__init__", "__call__") or not name.startswith("_")
        if is_public and (getattr(member, "__module__", None) or "").startswith("cogbottle"):
            yield name, member


def python_names():
    package = Path(cogbottle.__file__).parent
    inner = sorted(f"cogbottle.{path.parent.name}" for path in package.glob("*/__init__.py"))
    for module in map(import_module, ["cogbottle", *inner]):
        for name in [*getattr(module, "__all__", ()), *getattr(module, "_WITH_EXTRAS", ())]:
            key, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                libraries = ("torch", "transformers")
                bases = [base for base in value.__mro__ if base.__module__.startswith(libraries)]
                yield key, [f"extends {base.__name__}" for base in bases]
                yield from ((f"{key}.{word}", parameters(m)) for word, m in methods(value))
            else:
                yield key, parameters(value)


def commands(parser):
    needed, optional, inner = [], [], []
    places = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            inner += action.choices.values()
            continue
        default = action.default.as_posix() if isinstance(action.default, Path) else action.default
        value = "" if action.nargs == 0 else f" {action.metavar}={default}"
        if action.option_strings:
            words = [option + value for option in action.option_strings]
        else:
            words = [f"{action.metavar}{action.nargs or ''}@{places.index(action)}"]
        (needed if action.required else optional).extend(words)
    yield parser.prog, [" ".join(["needs", *needed]), *optional]
    for command in inner:
        yield from commands(command)


def recipes():
    for name in RECIPES:
        recipe = find_recipe(name)
        yield f"{name} arms", list(recipe.arms)
        yield f"{name} settings", [declared.name for declared in fields(recipe.settings)]
        yield f"{name} presets", list(recipe.presets)
        yield f"{name} metrics", list(recipe.metrics)


def surface():
    return dict([*python_names(), *commands(build_parser()), *recipes()])


def missing(these, those):
    """What `these` has and `those` lacks."""
    whole = [key for key in these if key not in those]
    shared = (key for key in these if key in those)
    return whole + [f"{k}: {item}" for k in shared for item in these[k] if item not in those[k]]


def complaint(pinned, now):
    broken, new = missing(pinned, now), missing(now, pinned)
    lines = []
    if broken:
        lines += ["Removed or changed, which breaks users' programs; put it back:", *broken]
    if new:
        lines += ["New; if it is meant to be public, pin it (python tests/test_public.py):", *new]
    return "\n".join(lines)


def test_what_is_public_is_what_is_pinned():
    if message := complaint(yaml.safe_load(PINS.read_text("utf-8")), surface()):
        pytest.fail(message, pytrace=False)


@pytest.mark.parametrize(
    "edited, breaks",
    [
        (lambda a, b=1: 0, True),
        (lambda z, b=1, *, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
        (lambda a, b=1, *, d=0, c=2: 0, False),
        (lambda a, b=1, d=0, *, c=2: 0, False),
    ],
)
def test_a_break_is_told_from_an_addition(edited, breaks):
    message = complaint({"f": parameters(lambda a, b=1, *, c=2: 0)}, {"f": parameters(edited)})
    assert "\nf: " in message
    assert ("put it back" in message) == breaks
    assert breaks or "pin it" in message


def test_a_renamed_name_and_option_are_caught():
    parser = build_parser()
    pinned = dict(commands(parser)) | {"cogbottle.old": []}
    (version,) = (action for action in parser._actions if action.dest == "version")
    version.option_strings = ["--release"]
    broken, new = complaint(pinned, dict(commands(parser))).split("pin it")
    assert "cogbottle.old" in broken and "cogbottle: --version" in broken
    assert "cogbottle: --release" in new


if __name__ == "__main__":
    pinned, now = yaml.safe_load(PINS.read_text("utf-8")), surface()
    if missing(pinned, now):
        sys.exit(complaint(pinned, now))
    print(*missing(now, pinned), sep="\n")
    text = yaml.safe_dump(now, default_flow_style=None, sort_keys=False, width=90)
    PINS.write_text(HEADER + text, "utf-8")
