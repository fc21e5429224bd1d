"""The Viterbi decoders. `docs/decoder.md` explains the rule that they follow."""
