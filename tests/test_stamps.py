"""Stamps that come from a wheel's RECORD tell its files from anyone else's as well as those that were read."""

import base64
import hashlib
import os
import shutil

import pytest

from gpuenv.journal import stamps
from gpuenv.journal.stamps import has_stamp, stamp_of, stamps_below

TEXT = b"A = 1\n"


def row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"app/{name},sha256={digest},{len(data)}\r\n"


@pytest.fixture
def placed(tmp_path, monkeypatch):
    """The stamp of each file of a staged wheel, and the files that were read for them."""
    listed = {"sound.py": TEXT, "misstated.py": b"A = 0\n", "longer.py": b"", "large.so": TEXT * 20000}
    for folder in ("app", "app-1.dist-info"):
        (tmp_path / "stage" / folder).mkdir(parents=True)
    for name in (*listed, "unlisted.py"):
        (tmp_path / "stage/app" / name).write_bytes(listed[name] if name == "large.so" else TEXT)
        os.utime(tmp_path / "stage/app" / name, (1e9, 1e9))
    (tmp_path / "stage/app-1.dist-info/RECORD").write_text("".join(row(*item) for item in listed.items()), newline="")
    read = []
    monkeypatch.setattr(stamps, "stamp_of", lambda path: read.append(os.path.basename(path)) or stamp_of(path))
    found = stamps_below(tmp_path, [(f"stage/{name}", f"site/{name}") for name in ("app", "app-1.dist-info")])
    (tmp_path / "stage").rename(tmp_path / "site")
    return found, sorted(read)


def altered(root, found):
    return [os.path.basename(path) for path, stamp in found.items() if not has_stamp(f"{root}/{path}", {stamp})]


def test_only_what_record_does_not_vouch_for_is_read(placed, tmp_path):
    found, read = placed
    assert read == ["RECORD", "large.so", "longer.py", "unlisted.py"]
    assert len(found) == 6 and altered(tmp_path, found) == []


def test_an_edit_shows_though_it_keeps_size_and_time(placed, tmp_path):
    file = tmp_path / "site/app/sound.py"
    before = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == before:  # The kernel's clock ticks only every few milliseconds.
        file.write_bytes(b"A = 2\n")
        os.utime(file, (1e9, 1e9))
    assert altered(tmp_path, placed[0]) == ["sound.py"]


def test_a_copy_of_the_environment_is_still_known(placed, tmp_path):
    shutil.copytree(tmp_path / "site", tmp_path / "copy/site")
    assert set(altered(tmp_path / "copy", placed[0])) <= {"misstated.py"}
