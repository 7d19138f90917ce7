"""Fetch a file whose digest is known."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxwm.errors import InputError


class DownloadError(InputError):
    """No host gave the expected bytes."""


def offline() -> bool:
    return os.environ.get("JAXWM_OFFLINE", "0") not in ("", "0")


def download(
    urls: Sequence[str], sha256: str, path: Path, *, timeout: float = 20, progress: bool = False
) -> None:
    """Try each URL in turn. `path` appears only complete and with the right digest."""
    if offline():
        raise DownloadError("JAXWM_OFFLINE is set, so nothing is downloaded")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=timeout, progressbar=progress, chunk_size=2**16)
    failures = []
    for url in urls:
        try:
            pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
        except OSError as error:
            failures.append(f"{url} ({type(error).__name__})")
        except ValueError:
            failures.append(f"{url} (wrong digest)")
        else:
            return
    raise DownloadError(f"could not download {' or '.join(failures)}")
