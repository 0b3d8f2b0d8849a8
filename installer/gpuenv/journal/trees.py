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
    present = {
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, folders, files in os.walk(folder)
        for name in (*files, *(name for name in folders if os.path.islink(os.path.join(parent, name))))
    }
    if present != tree.keys():
        return False
    for name, item in tree.items():
        path = folder / name
        if isinstance(item, Link) and not (path.is_symlink() and os.readlink(path) == _link_text(path, item, prefix)):
            return False
        if isinstance(item, Text) and (path.is_symlink() or path.read_bytes() != os.fsencode(item.text)):
            return False
    return True


def _link_text(path: Path, link: Link, prefix: Path) -> str:
    target = Path(link.target)
    return os.path.relpath(target, path.parent) if target.is_relative_to(prefix) else str(target)
