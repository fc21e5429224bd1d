"""Stable decisions from noisy frames: Viterbi decoding, offline and online with a fixed lag."""

from unflap.decoding.bank import DecoderBank
from unflap.decoding.decoder import Decision, Decoder
from unflap.decoding.offline import OfflineDecoder, viterbi
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError
from unflap.example import Example
from unflap.model import Model, load_model
from unflap.scorers.base import Scorer

__all__ = [
    "Decision",
    "Decoder",
    "DecoderBank",
    "Example",
    "InputError",
    "Model",
    "OfflineDecoder",
    "Scorer",
    "Transitions",
    "load_model",
    "viterbi",
]
