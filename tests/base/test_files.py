"""Writing over a file changes its contents, and nothing else about it."""

import os
import stat
import struct
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from baton import BatonError
from baton.base import files
from baton.base.files import replacing
from tests.support import in_a_child

NOBODY, OTHER = 65534, 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files of other users")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old").write_bytes(b"old")
    return path


def write(path):
    with replacing(path) as file:
        file.write(b"new")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mask", [0o022, 0o077, 0o002])
def test_a_new_file_follows_the_umask(tmp_path, mask):
    before = os.umask(mask)
    try:
        write(tmp_path / "new")
    finally:
        os.umask(before)
    assert mode_of(tmp_path / "new") == 0o666 & ~mask


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755], ids=oct)
def test_a_replacement_has_the_old_mode_and_never_a_wider_one(old, mode, monkeypatch):
    def open_and_look(*arguments):
        modes.append(mode_of(descriptor := real_open(*arguments)))
        return descriptor

    old.chmod(mode)
    modes, real_open = [], os.open
    monkeypatch.setattr(os, "open", open_and_look)
    write(old)
    assert [at_birth & ~mode for at_birth in modes] == [0]
    assert (old.read_bytes(), mode_of(old)) == (b"new", mode)


@as_root
def test_a_replacement_has_the_old_owner_and_group(old):
    os.chown(old, NOBODY, OTHER)
    write(old)
    assert (old.stat().st_uid, old.stat().st_gid) == (NOBODY, OTHER)


@as_root
@pytest.mark.parametrize(("groups", "group", "mode"), [([OTHER], OTHER, 0o664), ([], NOBODY, 0o644)])
def test_a_group_that_cannot_be_kept_passes_on_no_rights(groups, group, mode):
    def write_as_nobody():
        os.setgroups(groups)
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        write(path)

    with tempfile.TemporaryDirectory() as folder:  # Only their owner may enter pytest's folders.
        (path := Path(folder, "old")).touch()
        for owned in (folder, path):
            os.chown(owned, NOBODY, OTHER)
        path.chmod(0o664)
        assert in_a_child(write_as_nobody) == 0
        assert (path.stat().st_gid, mode_of(path)) == (group, mode)


@pytest.mark.parametrize("kind", ["access", "default"])
def test_a_replacement_has_the_old_access_control_list_and_not_its_folders(old, kind):
    # Linux's encoding of "the owner may read and write, and one other user may read".
    entries = [(1, 6, -1), (2, 4, OTHER), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(old if kind == "access" else old.parent, f"system.posix_acl_{kind}", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access control lists")
    before = {name: os.getxattr(old, name) for name in os.listxattr(old)}, mode_of(old)
    write(old)
    assert ({name: os.getxattr(old, name) for name in os.listxattr(old)}, mode_of(old)) == before


def test_a_read_only_file_is_left_alone(old):
    old.chmod(0o444)
    with pytest.raises(BatonError, match="old: it is read-only"):
        write(old)
    assert (old.read_bytes(), list(old.parent.iterdir())) == (b"old", [old])


@pytest.mark.parametrize("name", ["old", "absent"])
def test_links_stay_and_lead_to_the_new_contents(old, name):
    (folder := old.parent / "links").mkdir()
    (folder / "second").symlink_to(f"../{name}")
    (folder / "first").symlink_to("second")
    write(folder / "first")
    assert old.with_name(name).read_bytes() == b"new"
    assert [path.is_symlink() for path in folder.iterdir()] == [True, True]


@pytest.mark.parametrize(
    ("target", "complaint"), [("link", "symbolic links"), ("gone/x", "no folder .*gone")]
)
def test_a_link_that_leads_nowhere_is_refused(tmp_path, target, complaint):
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(BatonError, match=complaint):
        write(link)
    assert link.is_symlink()


def test_a_pipe_gets_the_bytes_that_a_file_would(tmp_path):
    def write_archive(path):
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo("member"), bytes(200_000))

    os.mkfifo(pipe := tmp_path / "pipe")
    write_archive(tmp_path / "file")
    with ThreadPoolExecutor(1) as thread:
        received = thread.submit(pipe.read_bytes)
        write_archive(pipe)
    assert received.result() == (tmp_path / "file").read_bytes()
    assert pipe.is_fifo()


def test_a_pipe_with_no_reader_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LONGEST_WAIT_FOR_READER", 0)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(BatonError, match="no process is reading"):
        write(pipe)
    assert pipe.is_fifo()


def test_a_device_is_written_and_not_replaced(tmp_path):
    try:
        os.mknod(null := tmp_path / "null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        null.write_bytes(b"")
    except PermissionError:
        pytest.skip("devices cannot be made here")
    write(null)
    assert null.is_char_device()


def test_a_file_that_is_named_by_its_descriptor_is_written_in_place(old):
    with old.open("rb") as file:
        write(f"/dev/fd/{file.fileno()}")
        assert file.read() == b"new"
