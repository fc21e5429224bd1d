"""What the Supervisor needs to find and to build the app."""

import re
import subprocess
import tomllib
from pathlib import PurePath

import yaml

from tests.unflapd.app.stand_in import MANIFEST, ROOT
from unflapd.app.settings import Options


def test_the_app_has_the_projects_version():
    """The Supervisor offers an update only when this changes."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert MANIFEST["version"] == project["version"]


def test_no_other_file_is_taken_for_one_of_the_supervisors():
    """It searches all folders for these names."""
    files = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    special = re.compile(r"(config|build|repository)\..*(json|yaml|yml)")
    taken = [file for file in files if special.fullmatch(PurePath(file).name)]
    assert taken == ["config.yaml", "repository.yaml"]
    assert yaml.safe_load((ROOT / "repository.yaml").read_text())["name"]


def test_all_that_the_image_copies_is_in_the_build_context():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    dockerfile = (ROOT / "Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(?:--\S+ )?(.*) \S+$", dockerfile, re.MULTILINE)
    sources = " ".join(copies).split()
    assert "daemon" in sources
    for source in sources:
        assert (ROOT / source).exists()
        assert PurePath(source).parts[0] in allowed


def test_the_form_has_the_options_that_the_app_reads():
    assert tuple(MANIFEST["schema"]) == Options.__struct_fields__


def test_the_page_listens_where_ingress_asks_and_no_port_is_published():
    assert MANIFEST["environment"]["UNFLAP_APP_LISTEN"].endswith(":8099")  # ingress's default
    assert MANIFEST.keys().isdisjoint({"ingress_port", "ports", "host_network"})
