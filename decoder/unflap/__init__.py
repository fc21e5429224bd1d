"""Stable decisions from noisy readings.

`stabilize` labels a whole series, `episodes` says when each of many was on, and `Stabilizer` takes
one reading at a time. The rest are the Viterbi decoders and the models that lie beneath them.
"""

from unflap.decoding.bank import DecoderBank
from unflap.decoding.decoder import Decision, Decoder
from unflap.decoding.offline import OfflineDecoder, viterbi
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError
from unflap.example import Example
from unflap.model import Model, load_model
from unflap.scorers.base import Scorer
from unflap.stabilizing import Stabilizer, episodes, stabilize

__all__ = [
    "Decision",
    "Decoder",
    "DecoderBank",
    "Example",
    "InputError",
    "Model",
    "OfflineDecoder",
    "Scorer",
    "Stabilizer",
    "Transitions",
    "episodes",
    "load_model",
    "stabilize",
    "viterbi",
]
