"""What is shipped: the command, the units and the docs."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.brokers import require
from tests.unflapd.engine.bench import Bench
from unflapd.config import load_config
from unflapd.engine import Alert

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_config_does_what_it_says(tmp_path):
    readme = (ROOT / "README.md").read_text()
    (tmp_path / "unflap.toml").write_text(re.search(r"```toml\n(.*?)```", readme, re.DOTALL)[1])
    bench = Bench(*load_config(tmp_path / "unflap.toml").sources)
    motion, radar, plug = (source.topic for source in bench.config.sources)
    bench.send({"occupancy": True}, {"occupancy": False}, topic=motion).send("ON", topic=radar)
    bench.send(*({"ENERGY": {"Power": watts}} for watts in (900, 3, 500, 0)), topic=plug, every=240)
    alerts = bench.wait(600).send("OFF", topic=radar).wait(600).of(Alert)
    assert [f"{alert.region} {alert.state}" for alert in alerts] == [
        *("study active", "washer active", "washer idle", "study idle")
    ]
    assert f'"{alerts[-1].reason}"' in readme


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
