"""The one exception that stands for a user's mistake rather than a bug."""


class InputError(ValueError):
    """A file or setting cannot be used. The message is one line, and commands print only it."""
