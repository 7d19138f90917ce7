"""Fetch an .npz file, and keep it only if it is whole."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from jaxwm.errors import InputError


class DownloadError(InputError):
    """No host gave the expected bytes."""


def offline() -> bool:
    return os.environ.get("JAXWM_OFFLINE", "0") not in ("", "0")


def download(
    urls: Sequence[str],
    sha256: str | None,
    path: Path,
    *,
    timeout: float = 20,
    progress: bool = False,
) -> None:
    """Try each URL in turn. `path` appears only with the right digest.

    Where no digest is known, the archive's own checksums have to hold.
    """
    if offline():
        raise DownloadError("JAXWM_OFFLINE is set, so nothing is downloaded")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=timeout, progressbar=progress, chunk_size=2**16)

    def fetch(url: str, draft: str, _: object) -> None:
        downloader(url, draft, None)
        if sha256 is None:
            with zipfile.ZipFile(draft) as archive:
                if archive.testzip():
                    raise ValueError

    failures = []
    for url in urls:
        try:
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=fetch)
        except OSError as error:
            failures.append(f"{url} ({type(error).__name__})")
        except (ValueError, zipfile.BadZipFile, zlib.error):
            failures.append(f"{url} (wrong contents)")
        else:
            return
    raise DownloadError(f"could not download {' or '.join(failures)}")
