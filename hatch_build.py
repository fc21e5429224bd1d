"""Adds numba to the dependencies wherever it has wheels. Elsewhere, kernels run as plain Python.

Environment markers alone cannot say that. Alpine looks like any other Linux to them, and 32-bit
Raspberry Pi OS reports the `aarch64` of its kernel. The tags of the Python that builds tell both.
"""

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags


class AddNumba(MetadataHookInterface):
    def update(self, metadata):
        tags = list(platform_tags())
        on_linux = any("linux" in tag for tag in tags)
        has_wheels = {"manylinux2014_x86_64", "manylinux2014_aarch64"}.intersection(tags)
        numba = self.config["numba"] if has_wheels or not on_linux else []
        metadata["dependencies"] = self.config["dependencies"] + numba
