"""A project is a list of results that only grows, and its file is versioned, checked JSON."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxwm.cart.declared import CartRecipe
from jaxwm.cart.results import Result, verify
from jaxwm.errors import InputError
from jaxwm.files import to_json, write_text

FORMAT = "jaxwm.cart.project"
VERSION = 1
MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Project:
    recipe: CartRecipe = field(default_factory=CartRecipe)  # for new results; old ones keep theirs
    results: tuple[Result, ...] = ()
    conclusion: str | None = None
    other_conclusions: tuple[str, ...] = ()  # replaced or imported

    @property
    def first_reserved(self) -> Result | None:
        """Exposure is read off the results, so nothing that only adds results can undo it."""
        return next((result for result in self.results if result.group == "reserved"), None)

    @property
    def status(self) -> str:
        if not self.results:
            return "incomplete: no results"
        return "complete, not assessed" if self.conclusion else "incomplete: no conclusion"

    def with_results(self, *results: Result) -> "Project":
        return replace(self, results=tuple(dict.fromkeys((*self.results, *results))))

    def with_conclusion(self, text: str) -> "Project":
        if not text.strip():
            raise InputError("the conclusion is empty")
        return replace(self, conclusion=text)._keeping(self.conclusion)

    def merged(self, other: "Project") -> "Project":
        """Add what `other` has. Our first reserved result, recipe and conclusion stay ours.

        An untouched project has none of these, and simply becomes `other`.
        """
        if self == Project():
            return other
        return self.with_results(*other.results)._keeping(
            *other.other_conclusions, other.conclusion
        )

    def _keeping(self, *texts: str | None) -> "Project":
        others = dict.fromkeys((*self.other_conclusions, *texts))
        return replace(
            self, other_conclusions=tuple(t for t in others if t and t != self.conclusion)
        )


def write_project(project: Project, path: Path) -> None:
    body = json.loads(to_json(asdict(project)))
    stored = {"format": FORMAT, "version": VERSION, "sha256": _checksum(body), "project": body}
    text = to_json(stored)
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} would exceed {MAX_BYTES >> 20} MiB; start another project")
    _parse(text.encode())  # never write what could not be opened again
    write_text(path, text)


def read_project(path: Path) -> Project:
    """Check the file, and replay every episode in it through the evaluator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_BYTES >> 20} MiB")
        project = _parse(path.read_bytes())
        for result in project.results:
            verify(result)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"cannot open {path}: {error}. The file was not changed") from None
    return project


def _parse(data: bytes) -> Project:
    import pydantic

    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        raise InputError("it is damaged, or is not JSON") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError("it is not a cart lab project")
    if stored.get("version") != VERSION:
        raise InputError(
            f"it has version {stored.get('version')!r:.20}, and this jaxwm reads {VERSION}; "
            "a newer file needs a newer jaxwm"
        )
    if stored.get("sha256") != _checksum(stored.get("project")):
        raise InputError("it is damaged or was edited by hand (its checksum does not match)")
    try:
        return pydantic.TypeAdapter(Project).validate_json(
            json.dumps(stored.get("project")), strict=True
        )
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _checksum(body: Any) -> str:
    """Of the content alone, so that changed line ends or indentation do no harm."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
