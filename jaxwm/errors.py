"""The one exception that stands for a user's mistake rather than a bug."""

from numbers import Integral


class InputError(ValueError):
    """A file or setting cannot be used. The message is one line, and commands print only it."""


def check_counts(what: str, most: int = 2**31, **counts: object) -> None:
    """Raise an `InputError` about `what`, unless each count is a whole number from 1 to `most`."""
    for name, count in counts.items():
        if not (isinstance(count, Integral) and 1 <= int(count) <= most):
            limit = f"to {most:,}" if most < 2**31 else "up"
            raise InputError(f"{what} needs {name} as a whole number from 1 {limit}, not {count!r}")
