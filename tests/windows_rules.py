"""Windows' rules for open files, which the tests impose on the library wherever /proc shows them.

A file that is open or mapped cannot be deleted, replaced or renamed, and nor can a folder above it.
`rename` never replaces.
"""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import maskwright
from maskwright.writers import vectors

_OURS = str(Path(maskwright.__file__).parent)


def held_files():
    with Path("/proc/self/maps").open() as lines:
        paths = {line.split(maxsplit=5)[-1].rstrip("\n") for line in lines}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if link.is_file():
                paths.add(str(link.readlink()))
    return paths


def _called_by_us():
    frame = sys._getframe()
    while frame := frame.f_back:
        if "filelock" in (name := frame.f_code.co_filename):  # which has its own Windows code
            return False
        if name.startswith(_OURS):
            return True
    return False


def _require_free(paths, folder):
    held = held_files()
    for path in paths:
        whole = Path("." if folder is None else f"/proc/self/fd/{folder}", os.fsdecode(path))
        real = str(whole.parent.resolve() / whole.name)
        if any(one == real or one.startswith(real + "/") for one in held):
            raise PermissionError(errno.EACCES, "Windows would find this in use", real)


def impose(patch):
    def guarded(name, real):
        def call(*paths, **options):
            if _called_by_us():
                _require_free(paths, options.get("dir_fd"))
                if name == "rename" and os.path.lexists(paths[1]):
                    raise FileExistsError(errno.EEXIST, "Windows would not replace this", paths[1])
            return real(*paths, **options)

        return call

    for name in ("rename", "replace", "unlink", "remove"):
        patch.setattr(os, name, guarded(name, getattr(os, name)))
    patch.setattr(vectors, "MAPPING_LOCKS", True)
