"""Downloads that retry, resume and are checked against a SHA-256."""

import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

import requests
import urllib3

from gpuenv.clients.index_settings import uv_variables
from gpuenv.digests import sha256_of
from gpuenv.errors import GpuenvError
from gpuenv.platform import PLATFORM
from gpuenv.privacy import revealed, without_credentials
from gpuenv.progress import Progress

ATTEMPTS = 4
"""In a row that bring no new bytes."""
_CHUNK = 1 << 16
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class NotFound(GpuenvError):
    """The server answered that it has no such file. Object stores say so with 403."""


class Downloader:
    def __init__(self, prefix: Path, environ: Mapping[str, str], progress: Progress, accept: str = "*/*") -> None:
        self._accept = accept
        self._variables = uv_variables(prefix, environ)
        self._progress = progress

    def checked(self, url: str, target: Path, sha256: str, limit_mb: int) -> None:
        """What an earlier run left in `target` is continued."""
        resumed = target.exists()
        if resumed and sha256_of(target) == sha256:
            return
        self.fetch(url, target, limit_mb)
        if (found := sha256_of(target)) != sha256:
            target.unlink()
            if resumed:
                self.checked(url, target, sha256, limit_mb)
                return
            raise GpuenvError(
                f"the checksum of {without_credentials(url)} is wrong: its SHA-256 is {found}, not {sha256}",
                "Nothing was installed. Try again; if it stays wrong, the release or its mirror is damaged.",
            )

    def fetch(self, url: str, target: Path, limit_mb: int) -> None:
        if url.startswith("file:"):
            source = Path(PLATFORM.path_of_url(url))
            if not source.is_file():
                raise NotFound(f"{source} does not exist", "Nothing was installed. Check the folder.")
            _check_size(url, source.stat().st_size, limit_mb)
            shutil.copyfile(source, target)
            return
        target.touch()
        failures, furthest = 0, target.stat().st_size
        while problem := self._attempt(url, target, limit_mb):
            failures = 0 if target.stat().st_size > furthest else failures + 1
            furthest = max(furthest, target.stat().st_size)
            if failures == ATTEMPTS:
                raise _failed(url, problem, "Check the network and run the command again; it resumes.")
            time.sleep(0.25 * (2**failures - 1))

    def exists(self, url: str) -> bool:
        """Reads the answer's head alone."""
        try:
            with self._get(url, {}) as response:
                return response.ok
        except requests.RequestException as error:
            raise _failed(url, type(error).__name__, "Check the network.") from None

    def part(self, url: str, start: int, end: int) -> bytes:
        """Raises a GpuenvError if the server gives no byte ranges."""
        try:
            with self._get(url, {"Range": f"bytes={start}-{end - 1}"}) as response:
                if response.status_code != 206:
                    raise _failed(url, f"HTTP {response.status_code} for a range of bytes", "Check the address.")
                return response.raw.read(end - start)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise _failed(url, type(error).__name__, "Check the network.") from None

    def _get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        variables = self._variables
        proxies = {scheme: variables.get(f"{scheme}_proxy", "") for scheme in ("http", "https")}
        return requests.get(
            revealed(url),
            headers={"Accept": self._accept, "Accept-Encoding": "identity", **headers},
            stream=True,
            timeout=int(variables.get("UV_HTTP_TIMEOUT") or 30),
            proxies={name: proxy for name, proxy in proxies.items() if proxy != os.environ.get(f"{name}_proxy", "")},
            verify=variables.get("SSL_CERT_FILE") or variables.get("SSL_CERT_DIR") or True,
        )

    def _attempt(self, url: str, target: Path, limit_mb: int) -> str | None:
        """Returns what went wrong, if trying again may help."""
        have = target.stat().st_size
        try:
            with self._get(url, {"Range": f"bytes={have}-"} if have else {}) as response:
                status = f"HTTP {response.status_code} {response.reason}"
                continues = response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
                if response.status_code == 416 or (response.status_code == 206 and not continues):
                    target.write_bytes(b"")
                    return status
                if response.status_code in _WORTH_RETRYING:
                    return status
                if not response.ok:
                    kind = NotFound if response.status_code in (403, 404) else GpuenvError
                    raise _failed(url, status, "Check the address.", kind)
                return self._receive(response, target, have if response.status_code == 206 else 0, limit_mb)
        except requests.exceptions.SSLError as error:
            raise _failed(url, str(error), "Name your certificate bundle in SSL_CERT_FILE.") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            return str(cause) or type(cause).__name__

    def _receive(self, response: requests.Response, target: Path, done: int, limit_mb: int) -> str | None:
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdigit() else None
        _check_size(response.url, total or 0, limit_mb)
        response.raw.enforce_content_length = False  # It would discard the bytes that came just before a cut.
        with target.open("ab" if done else "wb") as stream:
            for chunk in response.raw.stream(_CHUNK, decode_content=False):
                done += stream.write(chunk)
                _check_size(response.url, done, limit_mb)
                self._progress.transfer(target.name.rpartition("@")[2], done, total)
        return f"it was cut off after {done} of {total} bytes" if total and done < total else None


def _check_size(url: str, size: int, limit_mb: int) -> None:
    if size > limit_mb << 20:
        raise _failed(url, f"it is over the limit of {limit_mb} MB", "Check the address.")


def _failed(url: str, problem: str, hint: str, kind: type[GpuenvError] = GpuenvError) -> GpuenvError:
    return kind(without_credentials(f"cannot download {url}: {problem}"), f"Nothing was installed. {hint}")
