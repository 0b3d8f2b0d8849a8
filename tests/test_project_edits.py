"""A change's edits of a project's files: undone exactly or merged, with no credential stored and nothing left over."""

import os
import shutil
import signal
import sys

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.errors import GpuenvError
from gpuenv.journal import history, merging, report
from gpuenv.journal.transaction import transaction
from support.machines import files_of
from support.tools import run

BEFORE = """\
# Mine
[project]
name = "app"
dependencies = [
    "torch",  # the model
]

[tool.uv.sources]
torch = { index = "corp" }  # ours
"""
AFTER = (
    BEFORE.replace('{ index = "corp" }', '[{ index = "corp", marker = "a" }, { index = "gpuenv", marker = "b" }]')
    .replace("model\n", 'model\n    "torchvision",\n')
    .replace("# ours\n", '# ours\n\n[[tool.uv.index]]\nname = "gpuenv"\n')
)
EDIT = """
import os, sys
from pathlib import Path
from gpuenv.journal.transaction import transaction
with transaction(Path(sys.argv[1]), "install") as changes:
    changes.edit_outside(file := Path(sys.argv[2]), file.read_text(), sys.argv[3])
    changes.write(Path(sys.argv[1], "file"), "new")
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/pyproject.toml").write_text(BEFORE)
    yield tmp_path / "app/pyproject.toml"
    report.REMARKS.clear()
    report.STANDING.clear()


def edit(env, *edits):
    with transaction(env, "install") as changes:
        for path, text in edits:
            changes.edit_outside(path, path.read_text() if path.exists() else None, text)
        changes.write(env / "file", "new")


def with_mounts(script, *arguments, **options):
    if run("unshare", "--mount", "--map-root-user", "true").returncode:
        pytest.skip("mount namespaces are not available")
    return run("unshare", "--mount", "--map-root-user", "sh", "-ec", script, *arguments, **options)


@pytest.mark.parametrize(
    ("old", "new"),
    [("# Mine", "# Mine, and\n# edited"), ("# ours", "# theirs"), ("# the model", "# a model"), ('"app"', '"lab"')],
)
def test_undo_keeps_what_the_user_has_edited_since(env, file, old, new):
    edit(env, (file, AFTER))
    file.write_text(AFTER.replace(old, new))
    history.undo_last(env)
    assert (
        file.read_text().replace('{index = "corp"}', '{ index = "corp" }').strip() == BEFORE.replace(old, new).strip()
    )


@pytest.mark.parametrize(("old", "new"), [('marker = "a"', 'marker = "c"'), ("[project]", "[project")])
def test_undo_refuses_what_it_cannot_merge_and_force_leaves_that_file(env, file, tmp_path, old, new):
    edit(env, (file, AFTER), (file.with_name("uv.lock"), "version = 1\n"))
    file.write_text(AFTER.replace(old, new))
    before = files_of(tmp_path)
    with pytest.raises(GpuenvError, match=r"tool\.uv\.sources\.torch|valid TOML"):
        history.undo_last(env)
    assert files_of(tmp_path) == before
    history.undo_last(env, force=True)
    assert file.read_text() == AFTER.replace(old, new) and not env.exists()


@pytest.mark.parametrize("ending", ["undo", "failure"])
def test_several_files_and_several_edits_of_one_are_reversed(env, file, ending):
    (member := file.parent / "lib/pyproject.toml").parent.mkdir()
    member.write_text("a = 1\n")
    edits = [(file, AFTER), (member, "a = 2\n"), (lock := file.with_name("uv.lock"), "v = 1\n"), (file, "b = 1\n")]
    if ending == "undo":
        edit(env, *edits)
        history.undo_last(env)
    else:
        with pytest.raises(GpuenvError, match="read-only"):
            edit(env, *edits, (file.parent / "absent/uv.lock", ""))
    assert (file.read_text(), member.read_text(), lock.exists(), env.exists()) == (BEFORE, "a = 1\n", False, False)


def test_an_edit_that_came_before_a_kill_is_recovered(env, file):
    script = EDIT.replace("changes.write", "os.kill(os.getpid(), 9) or ")
    assert run(sys.executable, "-c", script, env, file, AFTER).returncode == -signal.SIGKILL
    assert file.read_text() == AFTER and history.recover(env) and file.read_text() == BEFORE


def test_a_lock_that_has_changed_since_stays(env, file):
    (lock := file.with_name("uv.lock")).write_text("a = 1\n")
    edit(env, (file, AFTER), (lock, "a = 2\n"))
    lock.write_text("a = 2\nb = 1\n")
    history.undo_last(env)
    assert (file.read_text(), lock.read_text()) == (BEFORE, "a = 2\nb = 1\n")


@pytest.mark.parametrize("place", ["env", "app/.venv"])
def test_undoing_a_copy_leaves_the_originals_project_and_a_moved_one_does_not(file, tmp_path, place):
    edit(env := tmp_path / place, (file, AFTER))
    history.undo_last(shutil.copytree(env, env.with_name("backup")))
    assert file.read_text() == AFTER
    history.undo_last(env.rename(env.with_name("moved")))
    assert file.read_text() == BEFORE


def test_a_copied_workspace_undoes_its_own_member(file, tmp_path):
    (member := file.parent / "lib/pyproject.toml").parent.mkdir()
    member.write_text("a = 1\n")
    edit(file.with_name(".venv"), (member, "a = 2\n"))
    history.undo_last(shutil.copytree(file.parent, tmp_path / "copy") / ".venv")
    assert ((tmp_path / "copy/lib/pyproject.toml").read_text(), member.read_text()) == ("a = 1\n", "a = 2\n")


def test_beside_a_read_only_project_undo_changes_nothing_unless_forced(machine, env, file):
    edit(env, (file, AFTER))
    before, script = files_of(env), 'mount --bind -o ro "$0" "$0"; "$@"'
    refused = with_mounts(script, file.parent, *machine.command("undo", "--env", env), env=machine.environ)
    assert refused.returncode == 1 and "is read-only" in refused.stderr and files_of(env) == before
    forced = with_mounts(script, file.parent, *machine.command("undo", "--force", "--env", env), env=machine.environ)
    assert forced.returncode == 0 and not env.exists() and file.read_text() == AFTER


def test_a_file_that_is_mounted_by_itself_is_edited_and_restored(env, file, tmp_path):
    (real := tmp_path / "real.toml").write_text(BEFORE)
    mounted = ('mount --bind "$0" "$1"; shift; "$@"', real, file, sys.executable)
    assert with_mounts(*mounted, "-c", EDIT, env, file, AFTER).output == "" and real.read_text() == AFTER
    assert with_mounts(*mounted, "-m", "gpuenv", "undo", "--env", env).returncode == 0
    assert real.read_text() == BEFORE and os.listdir(file.parent) == [file.name]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can edit a file for someone else")
def test_root_leaves_the_owner_and_mode(env, file):
    for path in (file, file.parent):
        os.chown(path, 1234, 5678)
    file.chmod(0o640)
    edit(env, (file, AFTER), (lock := file.with_name("uv.lock"), "v = 1\n"))
    assert file.stat().st_uid == lock.stat().st_uid == 1234
    history.undo_last(env)
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777) == (1234, 5678, 0o640)


def stored_in(env):
    return b"".join(path.read_bytes() for path in env.rglob("*") if path.is_file())


@pytest.mark.parametrize("comment", ["", "# Later\n"])
@pytest.mark.parametrize("url", ["http://me:{}@corp/simple", "http://corp/t/{}/simple", "http://corp/s?token={}"])
def test_no_credential_is_stored_and_each_comes_back(env, file, url, comment):
    first, second = url.format("hunter2-first"), url.format("hunter2-second")
    file.write_text(before := f"[tool.uv]\nindex = [{{ url = '{first}' }}, {{ url = \"{second}\" }}]\n")
    (lock := file.with_name("uv.lock")).write_text(locked := f'a = "{second}#a"\nb = "{first}#b"\n')
    edit(env, (file, before.replace("}]", '}, { name = "gpuenv" }]')), (lock, f'c = "{first}#c"\n'))
    assert b"hunter2" not in stored_in(env)
    file.write_text(comment + file.read_text())
    history.undo_last(env)
    assert (file.read_text(), lock.read_text()) == (comment + before, locked)


def test_a_credential_that_the_edit_removed_survives_a_failure_and_is_asked_for_after_undo(env, file):
    file.write_text(before := 'url = "http://me:hunter2@corp/"\n')
    with pytest.raises(ZeroDivisionError), transaction(env, "install") as changes:
        changes.edit_outside(file, before, 'url = "http://corp/"\n')
        raise ZeroDivisionError
    assert file.read_text() == before
    edit(env, (file, 'url = "http://corp/"\n'))
    history.undo_last(env)
    assert file.read_text() == 'url = "http://****@corp/"\n' and "write them in again" in report.REMARKS[-1]


WORDS = st.sampled_from("abcd")
VALUES = WORDS | st.lists(WORDS, unique=True) | st.dictionaries(WORDS, WORDS)
TABLES = st.dictionaries(WORDS, st.dictionaries(WORDS, VALUES))


def unordered(value):
    if isinstance(value, dict):
        return {key: unordered(item) for key, item in value.items()}
    return sorted(value) if isinstance(value, list) else value


@given(TABLES, TABLES, TABLES)
def test_a_merge_takes_back_the_edit_and_keeps_the_rest(old, new, mine):
    before, after, added = tomlkit.dumps(old), tomlkit.dumps(new), tomlkit.dumps({"mine": mine})
    hunks = merging.changed_lines(before, after)
    assert merging.reversed_lines(after, hunks) == before
    result = merging.merged(f"# Mine\n{after}\n{added}", hunks, *merging.changed_values(before, after))
    assert unordered(tomlkit.parse(result).unwrap()) == unordered(old | {"mine": mine}) and "# Mine\n" in result
