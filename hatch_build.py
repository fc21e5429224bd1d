"""Adds numba to the dependencies wherever it has wheels. Elsewhere, kernels run as plain Python.

Environment markers alone cannot say that. Alpine looks like any other Linux to them, and 32-bit
Raspberry Pi OS reports the `aarch64` of its kernel. Platform tags tell both, but only a build can
read them. So that no builder's choice reaches a machine of another kind:

- A wheel is tagged with the platform that the choice was made for. Installers refuse it elsewhere.
- An sdist declares its dependencies dynamic, and each wheel that is built from it chooses again.
"""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

# How the tags of the platforms with numba begin. Markers in pyproject.toml see to Python's version.
WITH_NUMBA = ("manylinux2014_x86_64", "manylinux2014_aarch64", "macosx_", "win_amd64")


def wheel_platform():
    """The tag of this machine that tells whether it has numba."""
    tags = list(platform_tags())
    for tag in tags:
        if tag.startswith(WITH_NUMBA):
            return tag
    for tag in tags:
        fits_any_libc = tag.startswith("linux_")
        unknown_to_old_pip = tag.endswith("_armv8l")  # the same machine also takes armv7l
        if not fits_any_libc and not unknown_to_old_pip:
            return tag
    return tags[-1]


class ChooseDependencies(MetadataHookInterface):
    def update(self, metadata):
        dependencies = list(self.config["dependencies"])
        if wheel_platform().startswith(WITH_NUMBA):
            dependencies += self.config["numba"]
        metadata["dependencies"] = dependencies
        # Hatchling takes an sdist's dependencies from its PKG-INFO, and runs this hook only if
        # another field is still dynamic. PKG-INFO cannot hold the scripts, so they always are.
        metadata["scripts"] = self.config["scripts"]


class LimitTheChoice(BuildHookInterface):
    def initialize(self, version, build_data):
        if self.target_name == "sdist":
            self.metadata.core.dynamic.append("dependencies")
        else:
            build_data["tag"] = f"py3-none-{wheel_platform()}"

    def finalize(self, version, build_data, artifact_path):
        if self.target_name == "sdist":  # a wheel may be built next, from the same metadata
            self.metadata.core.dynamic.remove("dependencies")
