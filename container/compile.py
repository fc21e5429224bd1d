"""Compiles the kernels of the built-in models into numba's cache, while the image is built."""

from unflap.compiled import compile_now
from unflapd.config import Config, Source
from unflapd.engine import Engine

MODELS = ("score", "presence", "coverage")

sources = tuple(Source(topic=name, region=name, model=name) for name in MODELS)
with compile_now():
    Engine(Config(sources=sources)).warm_up()
