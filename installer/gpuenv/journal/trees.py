"""Make a folder that gpuenv owns match its description."""

import os
from pathlib import Path

from gpuenv.journal.transaction import Transaction
from gpuenv.toolchain.tree import Link, Text, Tree


def sync_tree(changes: Transaction, folder: Path, tree: Tree) -> None:
    if not tree:
        changes.remove([folder])
    elif not tree_matches(folder, tree, changes.prefix):
        draft = changes.scratch()
        for name, item in tree.items():
            path = draft / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(item, Link):
                path.symlink_to(_link_text(folder / name, item, changes.prefix))
            elif isinstance(item, Text):
                path.touch(0o777 if item.executable else 0o666)
                path.write_bytes(os.fsencode(item.text))
            else:
                item.make(path)
        changes.place(draft, folder)


def tree_matches(folder: Path, tree: Tree, prefix: Path) -> bool:
    if _files_and_links(folder) != tree.keys():
        return False
    return all(_item_matches(folder / name, item, prefix) for name, item in tree.items())


def _files_and_links(folder: Path) -> set[str]:
    found: set[str] = set()
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found.update(Path(parent, name).relative_to(folder).as_posix() for name in (*files, *links))
    return found


def _item_matches(path: Path, item: object, prefix: Path) -> bool:
    if isinstance(item, Link):
        return path.is_symlink() and os.readlink(path) == _link_text(path, item, prefix)
    if isinstance(item, Text):
        return not path.is_symlink() and path.read_bytes() == os.fsencode(item.text)
    return True


def _link_text(path: Path, link: Link, prefix: Path) -> str:
    target = Path(link.target)
    return os.path.relpath(target, path.parent) if target.is_relative_to(prefix) else str(target)
