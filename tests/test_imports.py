"""A method costs its user no more than torch, and the command line answers at once."""

import pytest

HEAVY = {"matplotlib", "open_clip", "timm", "torchvision", "sklearn", "omegaconf", "jinja2"}
HEAVY |= {"transformers", "accelerate", "peft"}
NOTEBOOK_TOOLS = {"IPython", "ipywidgets", "nbdev", "fastcore", "nbformat"}


@pytest.fixture
def loaded_by(python):
    def loaded(code):
        result = python("-c", f"import sys\n{code}\nprint(*sys.modules)")
        assert result.returncode == 0, result.stderr
        return {name.partition(".")[0] for name in result.stdout.splitlines()[-1].split()}

    return loaded


def test_the_methods_load_only_torch(loaded_by):
    loaded = loaded_by("\n".join(f"from cogbottle.{m} import *" for m in ("il", "sam", "sparo")))
    assert "torch" in loaded
    assert loaded & (HEAVY | NOTEBOOK_TOOLS) == set()


@pytest.mark.parametrize("words", [[], ["run", "sam-digit"], ["data", "check", "nowhere"]])
def test_help_and_early_mistakes_load_no_torch(loaded_by, words):
    loaded = loaded_by(f"from cogbottle.cli.commands import main; main({words})")
    assert loaded & {"torch", *HEAVY} == set()
