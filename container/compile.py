"""Compiles the kernels of the built-in models into numba's cache, while the image is built."""

from unflapd.config import Config, Source
from unflapd.engine import Engine

MODELS = ("presence", "coverage")  # a score needs only the kernels that these share

sources = tuple(Source(topic=name, region=name, model=name) for name in MODELS)
Engine(Config(sources=sources)).warm_up()
