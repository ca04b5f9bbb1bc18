"""Downloads, from a server on loopback."""

import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import pytest

from vecformer_cli.datasets.benchmarks import sources

CONTENT = (files("vecformer_data") / "citeseer.npz").read_bytes()  # it has CoraFull's layout
TRAIN = ("finetune", "--dataset", "corafull", "--model", "mlp", "--hidden", 4, "--epochs", 1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(cli, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body = [], 200, CONTENT
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("VECFORMER_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def checksum(monkeypatch):
    monkeypatch.setitem(sources._SHA256, "cora.npz", hashlib.sha256(CONTENT).hexdigest())


def cached_files():
    return [path.as_posix() for path in Path("cache").rglob("*") if path.is_file()]


def test_a_file_is_downloaded_once_with_a_progress_bar(cli, server, checksum, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Path("data").mkdir()
    assert "B/s" in cli(*TRAIN, "--data-dir", "data").stderr
    cli.json(*TRAIN)
    assert server.requests == ["/cora/raw/cora.npz"]
    assert cached_files() == ["cache/cora/raw/cora.npz"]
    assert not list(Path("data").iterdir())


def test_a_file_that_fails_its_checksum_is_not_kept(cli, server, checksum):
    server.body = CONTENT[::-1]
    assert "checksum" in cli.error(*TRAIN)
    assert not cached_files()


@pytest.mark.parametrize(
    ("status", "body"), [(404, CONTENT), (200, CONTENT[:1000])], ids=["missing", "cut short"]
)
def test_a_failed_download_leaves_nothing_and_can_be_retried(cli, server, status, body):
    server.status, server.body = status, body
    assert "Cannot download" in cli.error(*TRAIN)
    assert not cached_files()
    server.status, server.body = 200, CONTENT
    assert cli.json(*TRAIN)["epochs"] == 1


def test_offline_the_message_gives_the_address_and_a_folder_that_works(cli):
    message = cli.error(*TRAIN)
    assert "https://github.com/abojchevski/graph2gauss/raw/master/data/cora.npz" in message
    folder = Path("cache/cora/raw").absolute()
    assert str(folder) in message
    (folder / "cora.npz").write_bytes(CONTENT)
    assert cli.json(*TRAIN)["epochs"] == 1
