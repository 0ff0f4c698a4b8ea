"""The shapes in the signatures are true: checked at run time, in an interpreter of their own."""

import json

import pytest

from cogbottle.cli.catalogue import RECIPES

ENFORCE = """
import beartype, jaxtyping, sys
sys.modules["enforce"] = sys.modules[__name__]
checker = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))
chapters = [f"cogbottle.{name}" for name in ("motivation", "il", "sam", "sparo", "outlook")]
jaxtyping.install_import_hook(chapters, "enforce.checker")

import json, torch, traceback
from cogbottle.cli.commands import main
from cogbottle.sparo import SPARO

def outcome(job, *arguments):
    try:
        return job(*arguments)
    except Exception:
        return traceback.format_exc()

outcomes = {name: outcome(main, words) for name, words in json.loads(sys.argv[1]).items()}
outcomes["wrong shape"] = outcome(SPARO(4, 2, 2, 2), torch.ones(4))
print(json.dumps(outcomes))
"""
pytestmark = pytest.mark.trains


@pytest.fixture(scope="module")
def outcomes(python, tiny, tmp_path_factory):
    """Each recipe's exit status, or its traceback. One interpreter runs them all."""
    folder = tmp_path_factory.mktemp("enforced")
    commands = {name: ["run", name, f"--out={folder / name}", *tiny[name]] for name in RECIPES}
    commands["sam-forgetting"] += ["--arms=m512,m128", "epochs=40"]  # all ten take minutes
    result = python("-c", ENFORCE, json.dumps(commands))
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_obeys_every_signature(outcomes, name):
    assert outcomes[name] == 0


def test_a_wrong_shape_is_caught(outcomes):
    assert "TypeCheckError" in outcomes["wrong shape"]
