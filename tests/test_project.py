"""What is shipped: the command, the packages and the units."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.brokers import require

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_help_imports_neither_numba_nor_numpy():
    result = run(sys.executable, "-X", "importtime", "-m", "unflapd", "--help")
    assert "replay" in result.stdout
    assert not re.search(r"\bnum(ba|py)\b", result.stderr)


def test_the_version_is_the_changelogs_latest():
    latest = re.search(r"## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1]
    assert run(sys.executable, "-m", "unflapd", "--version").stdout == f"unflap {latest}\n"


def test_the_demo_needs_nothing_else(tmp_path):
    result = run(sys.executable, "-m", "unflapd", "demo", cwd=tmp_path, env={"HOME": tmp_path})
    assert (result.returncode, result.stderr) == (0, "")
    assert "72 alerts" in result.stdout
    assert re.search(r"places +0\.9[78]", result.stdout)
    assert "0 mismatches in 432 frames" in result.stdout
    assert not list(tmp_path.iterdir())


def test_the_library_never_imports_the_daemon():
    assert not [path for path in ROOT.glob("decoder/**/*.py") if "unflapd" in path.read_text()]


def test_nothing_outside_the_engine_imports_its_insides():
    outside = [path for path in ROOT.glob("daemon/**/*.py") if path.parent.name != "engine"]
    assert [path for path in outside if "unflapd.engine." in path.read_text()] == []


def test_the_engines_modules_do_not_import_each_other_in_a_circle():
    imports = {}
    for path in ROOT.glob("daemon/unflapd/engine/[a-z]*.py"):
        imports[path.stem] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == "unflapd.engine":
                imports[path.stem].update(name.name for name in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("unflapd.engine."):
                imports[path.stem].add(node.module.rpartition(".")[2])
    assert {*graphlib.TopologicalSorter(imports).static_order()} == imports.keys() != set()


@pytest.mark.parametrize("unit", sorted(ROOT.glob("systemd/*.service")), ids=lambda unit: unit.name)
def test_the_units_are_valid_and_hardened(unit):
    analyze = require(shutil.which("systemd-analyze"), "systemd-analyze")
    verified = run(analyze, "verify", unit)
    assert verified.returncode == 0
    assert "unflap" not in verified.stderr
    report = run(analyze, "security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level .*: (\d+\.\d)", report)[1]) <= 2.5
