"""Give a new file the permissions of the one that it is to replace."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"
"""The extended attribute in which Linux keeps a file's access control list."""


def inherit_permissions(descriptor: int, old: Path) -> None:
    """Copy the owner, group, access control list and mode of `old` to an open file that nobody may read yet.

    What the system does not allow is left out, and never in a way that lets more users at the file.
    """
    status, acl = old.stat(), _acl_of(old)
    mode = status.st_mode & 0o777
    # One at a time, since any user may choose among their own groups but only root may give a file away.
    for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    if os.fstat(descriptor).st_gid != status.st_gid:
        # Users change places between the group and the others, so each gets only what both had.
        common = 0 if acl else mode >> 3 & mode & 0o7
        mode, acl = mode & 0o700 | common << 3 | common, None
    if acl:
        os.setxattr(descriptor, _ACL, acl)
    elif _acl_of(descriptor):  # It came from the folder's default list.
        os.removexattr(descriptor, _ACL)
    with suppress(PermissionError):  # Some file systems, such as FAT, have one mode for all their files.
        os.fchmod(descriptor, mode)


def _acl_of(file: Path | int) -> bytes | None:
    try:
        return os.getxattr(file, _ACL) if hasattr(os, "getxattr") else None
    except OSError:
        return None
