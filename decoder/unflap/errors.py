"""The one error that callers are expected to show to a person."""


class InputError(ValueError):
    """The caller's data or settings are at fault. The message names the cause."""
