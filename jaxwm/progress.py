"""How long-running work reports back. The library itself prints nothing."""

from typing import Any


class Progress:
    """Ignores everything; subclass it to show or record what happens."""

    visible = False

    def say(self, message: str) -> None:
        """Something that the user should know."""

    def advance(self, activity: str, done: float, total: float) -> None:
        """`done` of `total` units of work, all about equally slow, are finished."""

    def validated(self, record: dict[str, Any]) -> None:
        """A validation record, as written to metrics.jsonl."""
