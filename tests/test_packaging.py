"""An installed package asks for numba on just the machines that have it, whoever built it."""

import email
import shutil
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

backend = pytest.importorskip("hatchling.build")

ROOT = Path(__file__).parents[1]
PLATFORM_TAGS = {
    "debian": ["linux_x86_64", "manylinux_2_36_x86_64", "manylinux2014_x86_64"],
    "alpine": ["linux_x86_64", "musllinux_1_2_x86_64"],
    "pi64": ["manylinux_2_36_aarch64", "manylinux2014_aarch64", "linux_aarch64"],
    "pi32": ["manylinux_2_36_armv8l", "manylinux_2_36_armv7l", "linux_armv8l", "linux_armv7l"],
    "pi_zero": ["linux_armv6l"],
    "mac": ["macosx_14_0_arm64", "macosx_14_0_universal2"],
    "windows": ["win_amd64"],
    "windows32": ["win32"],
}
WITH_NUMBA = {"debian", "pi64", "mac", "windows"}


@pytest.fixture
def source(tmp_path):
    """The project, without its code."""
    folder = tmp_path / "source"
    for package in ("decoder/unflap", "daemon/unflapd"):
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").touch()
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def build(hook, folder, machine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("packaging.tags.platform_tags", lambda: PLATFORM_TAGS[machine])
        patch.chdir(folder)
        return folder.parent / hook(str(folder.parent))


def read_dist_info(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        (path,) = [path for path in archive.namelist() if path.endswith(f".dist-info/{name}")]
        return archive.read(path).decode()


def requirements(wheel):
    metadata = email.message_from_string(read_dist_info(wheel, "METADATA"))
    return [Requirement(line) for line in metadata.get_all("Requires-Dist")]


def asks_for_numba(wheel):
    return any(requirement.name == "numba" for requirement in requirements(wheel))


@pytest.mark.parametrize("builder", PLATFORM_TAGS)
def test_a_wheel_installs_only_where_its_choice_is_right(source, builder):
    wheel = build(backend.build_wheel, source, builder)
    (tag,) = parse_wheel_filename(wheel.name)[3]
    assert tag.platform in PLATFORM_TAGS[builder]
    for machine, platforms in PLATFORM_TAGS.items():
        if tag.platform in platforms:
            assert asks_for_numba(wheel) == (machine in WITH_NUMBA)


@pytest.mark.parametrize(("builder", "machine"), [("debian", "pi32"), ("alpine", "debian")])
def test_an_sdist_chooses_again_where_it_is_installed(source, tmp_path, builder, machine):
    shutil.unpack_archive(build(backend.build_sdist, source, builder), tmp_path / "unpacked")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    assert "\nDynamic: Requires-Dist\n" in (unpacked / "PKG-INFO").read_text()

    wheel = build(backend.build_wheel, unpacked, machine)
    assert asks_for_numba(wheel) == (machine in WITH_NUMBA)
    assert "\nDynamic:" not in read_dist_info(wheel, "METADATA")
    assert "unflap = unflapd.cli:main" in read_dist_info(wheel, "entry_points.txt")


def test_an_intel_mac_gets_no_numba_for_a_python_that_came_after_its_last_wheel(source):
    wheel = build(backend.build_wheel, source, "mac")
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64", "python_version": "3.14"}
    for requirement in requirements(wheel):
        if requirement.name == "numba":
            assert not requirement.marker.evaluate(mac)
