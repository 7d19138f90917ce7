"""Choosing and fetching data. The only server is one on the loopback address."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from jaxwm.data.download import DownloadError, download
from jaxwm.errors import InputError
from jaxwm.ogbench import sources
from jaxwm.ogbench.catalogue import dataset_named
from jaxwm.progress import Progress
from tests import toys

TASK, NAME, BODY = dataset_named("cube-single"), "cube-single-play-v0.npz", b"data" * 1000
DIGEST = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mode = self.path.split("/")[1]
            httpd.requests.append(mode)
            if mode == "slow":
                return time.sleep(0.5)
            self.send_response(404 if mode == "absent" else 200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write({"cut": BODY[:99], "wrong": BODY.upper()}.get(mode, BODY))

        def log_message(self, *_):
            pass

    httpd = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests, httpd.url = [], f"http://127.0.0.1:{httpd.server_port}"
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(sources, "HOSTS", (f"{httpd.url}/absent", f"{httpd.url}/good"))
    monkeypatch.setattr(sources, "DIGESTS", {NAME: DIGEST})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield httpd
    httpd.shutdown()
    httpd.server_close()


@pytest.fixture
def online(server, monkeypatch):
    """Lift the offline switch, once the only known hosts are the loopback server's."""
    monkeypatch.setattr("jaxwm.data.download.offline", lambda: False)
    return server


def test_the_mirror_is_tried_next_and_the_cache_after_that(online):
    for _ in range(2):
        source, [path] = sources.task_files(TASK, splits=("train",))
        assert (source, path.read_bytes()) == ("official", BODY)
    assert online.requests == ["absent", "good"]


@pytest.mark.parametrize("mode", ["absent", "cut", "wrong", "slow"])
def test_a_failed_download_leaves_no_file(online, tmp_path, mode):
    with pytest.raises(DownloadError, match=mode):
        download([f"{online.url}/{mode}/x"], DIGEST, tmp_path / "to" / "x", timeout=0.1)
    assert not list(tmp_path.glob("to/*"))


def test_offline_says_so_and_simulates_into_its_own_cache(server, monkeypatch, tmp_path):
    collected, progress = [], Progress()
    monkeypatch.setattr(
        sources, "collect", lambda task, episodes, *_, **__: collected.append(episodes)
    )
    progress.say = (said := []).append
    source, files = sources.task_files(TASK, progress=progress)
    assert (source, collected, server.requests) == ("simulated", [1000, 100], [])
    assert "JAXWM_OFFLINE" in said[0] and "simulated" in said[0]
    assert all(f.is_relative_to(tmp_path / "cache") and "simulated" in f.name for f in files)
    with pytest.raises(InputError, match="JAXWM_OFFLINE"):
        sources.task_files(TASK, "official")


def test_a_truncated_file_in_ogbenchs_cache_is_not_trusted(server):
    cached = Path(sources.OGBENCH_CACHE) / NAME
    cached.parent.mkdir()
    cached.write_bytes(BODY[:99])
    with pytest.raises(InputError, match="damaged"):
        sources.task_files(TASK, splits=("train",))


def test_without_a_known_digest_only_a_whole_archive_is_kept(online, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="wrong contents"):
        sources.task_files(dataset_named("antmaze-large-navigate"), splits=("train",))
    assert not list(tmp_path.glob("ogbench/*"))
    body = toys.save_npz(tmp_path / "real.npz", toys.pendulum(1)).read_bytes()
    monkeypatch.setitem(globals(), "BODY", body)
    assert (
        sources.task_files(dataset_named("antmaze-large-navigate"), splits=("train",))[1][
            0
        ].read_bytes()
        == body
    )
