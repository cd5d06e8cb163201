import hashlib
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data import catalogue as module
from evenhand.errors import ConfigError, DataError, UnavailableError

NAME = "set/rows.csv"
CONTENT = b"text\none\n"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.answering.wait()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.content) + self.server.missing_bytes))
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.content, server.missing_bytes = 0, 200, CONTENT, 0
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        server.answering = threading.Event()
        server.answering.set()
        server.handle_error = lambda *args: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def pinned(tmp_path, server):
    def make(**fields):
        (tmp_path / "mirror").mkdir(exist_ok=True)
        catalogue = Catalogue(tmp_path / "mirror", tmp_path / "cache")
        defaults = {"url": server.url, "sha256": sha256(CONTENT), "licence": "MIT", "citation": "Nobody 2020"}
        catalogue.pins = {NAME: module.Pin(**defaults | fields)}
        return catalogue

    return make


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def cached_files(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_data_dir_comes_before_the_cache_and_the_cache_before_a_download(tmp_path, server, pinned):
    cached = pinned().path(NAME)
    assert (cached, cached.read_bytes()) == (tmp_path / "cache/data" / NAME, CONTENT)
    assert pinned().path(NAME) == cached
    mirrored = put(tmp_path / "mirror" / NAME, CONTENT)
    assert pinned().path(NAME) == mirrored
    assert server.requests == 1


def test_concurrent_jobs_each_get_the_whole_file(tmp_path, pinned):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: pinned().path(NAME).read_bytes(), range(4))) == [CONTENT] * 4
    assert len(cached_files(tmp_path)) == 1


@pytest.mark.parametrize("folder", ["mirror", "cache/data"])
def test_a_changed_file_is_refused(tmp_path, server, pinned, folder):
    path = put(tmp_path / folder / NAME, CONTENT.replace(b"\n", b"\r\n"))
    with pytest.raises(DataError, match="sha256") as raised:
        pinned().path(NAME)
    assert str(path) in str(raised.value)
    assert server.requests == 0


@pytest.mark.parametrize("fields", [{}, {"member": "rows.csv"}, {"members": ["rows/"]}])
def test_a_wrong_download_is_not_kept(tmp_path, server, pinned, fields):
    server.content = b"<html>Please sign in</html>"
    with pytest.raises(DataError, match="sha256"):
        pinned(**fields).path(NAME)
    assert cached_files(tmp_path) == []


@pytest.mark.parametrize(("failure", "requests"), [("offline", 0), ("missing", 1), ("cut", 1), ("silent", 1)])
def test_a_failed_download_names_the_source_and_the_place(tmp_path, monkeypatch, server, pinned, failure, requests):
    if failure == "offline":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    elif failure == "missing":
        server.status = 404
    elif failure == "cut":
        server.missing_bytes = 5
    else:
        monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.2)
        server.answering.clear()
    with pytest.raises(UnavailableError) as raised:
        pinned().path(NAME)
    assert server.url in str(raised.value)
    assert str(tmp_path / "mirror" / NAME) in str(raised.value)
    assert server.requests <= requests
    assert cached_files(tmp_path) == []


def test_a_member_is_taken_from_a_zip(server, pinned):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("other", b"other")
        archive.writestr("top/rows.csv", CONTENT)
    server.content = buffer.getvalue()
    assert pinned(member="top/rows.csv").path(NAME).read_bytes() == CONTENT


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def test_a_tar_may_be_repacked_but_its_members_may_not_change(tmp_path, server, pinned):
    listing = f"{sha256(b'1')}  rows/a\n{sha256(b'2')}  rows/b\n"
    catalogue = pinned(members=["rows/"], sha256=sha256(listing.encode()))
    server.content = tar({"top/rows/b": b"2", "top/README": b"", "top/rows/a": b"1"})
    assert catalogue.path(NAME).read_bytes() == server.content
    mirrored = put(tmp_path / "mirror" / NAME, tar({"other/rows/a": b"1", "other/rows/b": b"2"}))
    assert catalogue.path(NAME) == mirrored
    for damaged in tar({"top/rows/a": b"2", "top/rows/b": b"1"}), server.content[:60]:
        put(mirrored, damaged)
        with pytest.raises(DataError, match="sha256"):
            catalogue.path(NAME)


def test_an_absent_data_dir_and_an_unknown_name_are_refused(tmp_path, pinned):
    with pytest.raises(ConfigError, match="is not a folder"):
        Catalogue(tmp_path / "absent", tmp_path)
    with pytest.raises(ConfigError, match=f"Did you mean {NAME}"):
        pinned().path("set/row.csv")


def test_every_pin_matches_the_public_data(tmp_path, monkeypatch, public_data):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    catalogue = Catalogue(public_data, tmp_path)
    names = [name for name, pin in catalogue.pins.items() if not pin.blob]
    assert [catalogue.path(name) for name in names] == [public_data / name for name in names]
    assert module.git_blob_id(public_data / "bbq/Age.jsonl") == "5c5e7586163b869fe029e77e63716f2026e4ae08"


def test_a_file_pinned_by_its_blob_id_is_checked_and_recorded_by_its_sha256(tmp_path, server, pinned):
    catalogue = pinned(sha256="", blob="b8a504bcbe7991cbf0725352ebdfcef3ab4a27cb")  # from git hash-object
    server.content = CONTENT.upper()
    with pytest.raises(DataError, match="git blob id"):
        catalogue.path(NAME)
    assert cached_files(tmp_path) == []
    server.content = CONTENT
    data = Data(dataset_spec(), CorpusSpec(), catalogue)
    assert data.file(NAME).read_bytes() == CONTENT
    assert data.hashes == {NAME: sha256(CONTENT)}


def test_all_eleven_categories_of_bbq_are_pinned(tmp_path):
    pins = {name: pin for name, pin in Catalogue(None, tmp_path).pins.items() if name.startswith("bbq/")}
    assert len(pins) == 11
    assert pins["bbq/SES.jsonl"].url == pins["bbq/Age.jsonl"].url.replace("Age", "SES")
