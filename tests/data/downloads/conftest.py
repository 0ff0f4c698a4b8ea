"""A local stand-in for every publisher. No test may reach a real one."""

import io
import re
import shlex
import tarfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.request import ProxyHandler, Request, build_opener
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from cogbottle.cli.commands import main
from cogbottle.data.downloads import transfer


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(request, timeout):
        pytest.fail(f"a test asked for {request.full_url}")

    monkeypatch.setattr(transfer, "urlopen", refuse)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path.rpartition("/")[2]
        if site.redirects and not self.path.startswith("/moved/"):
            return self.answer(302, b"", {"Location": f"/moved/{name}"})
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        site.asked.append((name, start := int(asked[1]) if asked else 0))
        if site.errors:
            return self.answer(site.errors.pop(0), b"<!DOCTYPE html><p>Please sign in", {})
        if (content := site.files.get(name)) is None:
            return self.answer(404, b"", {})
        mark = f'"{zlib.crc32(content)}"'
        headers = {site.mark: mark} if site.mark else {}
        changed = site.heeds_if_range and self.headers.get("If-Range", mark) != mark
        if not asked or not site.heeds_range or changed:
            return self.answer(200, content, headers)
        if start >= len(content):
            return self.answer(416, b"", {})
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.answer(206, content[start:], headers)

    def answer(self, status, body, headers):
        site = self.server
        length = {"Transfer-Encoding": "chunked"} if site.chunked else {"Content-Length": len(body)}
        self.send_response(status)
        for key, value in (headers | length).items():
            self.send_header(key, value)
        self.end_headers()
        if site.chunked:
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        self.wfile.write(body[: site.cuts.pop(0)] if site.cuts and status < 300 else body)

    def log_message(self, *words):
        pass


@pytest.fixture
def site(monkeypatch):
    """A server whose `files` answer every download, by the last part of its address.

    Its next answers have the statuses in `errors`, or break off after the bytes in `cuts`.
    `asked` gains the name and the first byte of each request.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={}, asked=[], errors=[], cuts=[], mark="ETag", chunked=False)
        vars(server).update(heeds_range=True, heeds_if_range=True, redirects=False)
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        opener = build_opener(ProxyHandler({}))

        def locally(request, timeout):
            local = f"{server.url}/{request.full_url.rpartition('/')[2]}"
            return opener.open(Request(local, headers=request.headers), timeout=timeout)

        monkeypatch.setattr(transfer, "urlopen", locally)
        monkeypatch.setattr(transfer, "PAUSE", 0)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def packed():
    """`packed("zip", {name: bytes})` gives an archive's bytes; so do "tar" and "tar:gz"."""

    def pack(kind, files):
        out = io.BytesIO()
        if kind == "zip":
            with ZipFile(out, "w", ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
            return out.getvalue()
        with tarfile.open(fileobj=out, mode=kind.replace("tar", "w")) as archive:
            for name, content in files.items():
                info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
        return out.getvalue()

    return pack


@pytest.fixture(scope="session")
def tree():
    """`tree(folder)` gives the bytes of each file below it, by relative name."""

    def read(folder, prefix=""):
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    return read


@pytest.fixture
def get(capsys, tmp_path, monkeypatch):
    """`get(words)` runs `cogbottle data get` in `tmp_path`, for its status and its last line."""
    monkeypatch.chdir(tmp_path)

    def run(words):
        status = main(["data", "get", *shlex.split(words)])
        out, err = capsys.readouterr()
        run.said = err
        return status, (err if status else out).splitlines()[-1]

    return run
