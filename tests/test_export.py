import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def sources(root):
    modules = (path for path in root.glob("cogbottle/**/*.py") if path.name != "_modidx.py")
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in modules}


def stale(package, exported):
    return sorted(name for name in package | exported if package.get(name) != exported.get(name))


@pytest.fixture(scope="module")
def exported(root, tmp_path_factory):
    """The package as the notebooks give it, starting from the curated __init__.py files alone."""
    copy = tmp_path_factory.mktemp("export")
    shutil.copy(root / "settings.ini", copy)
    shutil.copytree(root / "nbs", copy / "nbs")
    for path in root.glob("cogbottle/**/__init__.py"):
        (copy / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(root))
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=copy, check=True)
    return sources(copy)


def test_package_matches_notebooks(root, exported):
    assert stale(sources(root), exported) == [], "edit the notebook, then run nbdev_export"


def test_edited_orphaned_and_missing_modules_are_caught(exported):
    package = dict(exported)
    package["cogbottle/lab/errors.py"] += "edited = True\n"
    package["cogbottle/lab/orphan.py"] = ""
    del package["cogbottle/lab/training/loop.py"]
    names = [Path(name).stem for name in stale(package, exported)]
    assert names == ["errors", "orphan", "loop"]
