"""An index that tells upload times and serves byte ranges, as PyPI does."""

import hashlib
import io
import os
import re
from datetime import datetime, timezone
from pathlib import Path

from support.wheels import Index, Quiet


class Dated(Quiet):
    """A file's own time is its upload time."""

    def list_directory(self, path):
        links = []
        for file in sorted(filter(Path.is_file, Path(path).iterdir())):
            when = datetime.fromtimestamp(file.stat().st_mtime, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
            address = f"{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}"
            links.append(f'<a href="{address}" data-upload-time="{when}" data-size="{file.stat().st_size}">x</a>')
        return self.answer(200, "\n".join(links).encode(), {"Content-Type": "text/html"})

    def send_head(self):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return super().send_head()
        whole, start, last = Path(self.translate_path(self.path)).read_bytes(), int(asked[1]), int(asked[2])
        return self.answer(206, whole[start : last + 1], {"Content-Range": f"bytes {start}-{last}/{len(whole)}"})

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return io.BytesIO(body)


class DatedIndex(Index):
    def __init__(self, folder):
        super().__init__(folder, Dated)

    def add(self, *arguments, day="2020-01-01", **options):
        wheel = super().add(*arguments, **options)
        moment = datetime.fromisoformat(f"{day}T12:00:00+00:00").timestamp()
        os.utime(wheel, (moment, moment))
        return wheel
