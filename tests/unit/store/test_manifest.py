import stat
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.store.trees import KEY, ORIGIN
from unpin.store import DamagedError, RefusedError, UnreadableError
from unpin.store.manifest import Contents, Keyring
from unpin.store.pages import PageMap
from unpin.store.tree import MAX_ENTRIES, Entry

FILE, DIRECTORY, SYMLINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
ROOT = Entry(b"", DIRECTORY)
KEYRING = Keyring([KEY])


def encode(entries):
    hashes = b"h" * 32 * PageMap(entries).chunk_count
    encoded = KEYRING.encode("team", "s1", ORIGIN, Contents(entries, hashes, 0))
    return encoded, KEYRING.read_header(BytesIO(encoded), "team", "s1")[1]


def decode(encoded, digest):
    return KEYRING.decode(encoded, "team", "s1", digest)


names = st.binary(min_size=1, max_size=20).filter(
    lambda name: b"/" not in name and b"\0" not in name and name not in (b".", b"..")
)
files = st.builds(
    Entry,
    path=names,
    mode=st.integers(0, 0o7777).map(lambda bits: stat.S_IFREG | bits),
    uid=st.integers(0, 2**32 - 2),
    size=st.integers(0, 5 << 20),
    xattrs=st.lists(st.tuples(names, st.binary()), max_size=2).map(tuple),
    mtime=st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(0, 10**9 - 1)),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(files, unique_by=lambda entry: entry.path, max_size=6))
def test_entries_survive_encoding_and_every_byte_has_one_page(found):
    entries = [ROOT, *sorted(found, key=lambda entry: entry.path)]
    manifest = decode(*encode(entries))
    assert manifest.entries == entries
    covered = dict.fromkeys((entry.path for entry in entries), 0)
    for chunk in range(manifest.pages.chunk_count):
        for file, offset, content, _ in manifest.pages.spans(
            chunk * 256, manifest.pages.pages_in(chunk) * 4096
        ):
            assert offset == covered[file.path]
            covered[file.path] += content
    assert covered == {entry.path: entry.size for entry in entries}


def test_every_flipped_bit_and_every_cut_is_caught():
    encoded, digest = encode([ROOT, Entry(b"a", FILE, size=5)])
    spoilt = [encoded + b"\0", *(encoded[:length] for length in range(len(encoded)))]
    for at, byte in enumerate(encoded):
        spoilt += [encoded[:at] + bytes([byte ^ 1 << bit]) + encoded[at + 1 :] for bit in range(8)]
    for variant in spoilt:
        with pytest.raises(DamagedError):
            decode(variant, digest)


def test_an_unknown_version_is_refused_by_name():
    with pytest.raises(UnreadableError, match="version '2'"):
        decode(b"unpin-manifest 2\n", "")


@pytest.mark.parametrize(
    "entries",
    [
        [Entry(b"..", DIRECTORY)],
        [Entry(b"../a", FILE)],
        [Entry(b"/a", FILE)],
        [Entry(b"a\0b", FILE)],
        [Entry(b"a", DIRECTORY), Entry(b"a/", FILE)],
        [Entry(b"a", DIRECTORY), Entry(b"a/../../b", FILE)],
        [Entry(b"a", SYMLINK, target=b".."), Entry(b"a/b", FILE)],
        [Entry(b"a", SYMLINK, target=b".."), Entry(b"a", DIRECTORY), Entry(b"a/b", FILE)],
        [Entry(b"a", FILE, link=b"../manifest")],
        [Entry(b"a", SYMLINK, target=b".."), Entry(b"b", DIRECTORY, link=b"a")],
        [Entry(b"a", SYMLINK, target=b"../manifest"), Entry(b"b", FILE, link=b"a")],
        [Entry(b"a", SYMLINK, target=b"../manifest", size=5)],
        [Entry(b"a", FILE, size=-1)],
    ],
)
def test_even_a_signed_manifest_cannot_lead_outside(entries):
    with pytest.raises(RefusedError):
        decode(*encode([ROOT, *entries]))


@pytest.mark.parametrize(
    "fields",
    [
        {"mode": -1},
        {"mode": 1 << 32},
        {"uid": -1},
        {"gid": 1 << 32},
        {"device": -1},
        {"mtime": (1 << 63, 0)},
        {"atime": (0, 10**9)},
        {"mode": SYMLINK, "target": b"\0"},
        {"xattrs": ((b"user.\0", b""),)},
    ],
)
def test_a_value_that_no_system_call_takes_is_refused(fields):
    with pytest.raises((UnreadableError, RefusedError), match=r"Expected `int`|NUL"):
        decode(*encode([ROOT, Entry(b"a", **{"mode": FILE} | fields)]))


@pytest.mark.parametrize("entries", [[], [Entry(b"", SYMLINK)], [Entry(b"", DIRECTORY, size=1)]])
def test_the_root_must_be_a_plain_directory(entries):
    with pytest.raises(RefusedError, match="must be a directory"):
        decode(*encode(entries))


def test_too_many_entries_are_refused_before_they_are_built():
    with pytest.raises(UnreadableError, match=f"length <= {MAX_ENTRIES}"):
        decode(*encode([ROOT] * (MAX_ENTRIES + 1)))


def test_version_1_stays_readable():
    digest = "blake3:6c975c453f3bba51cc8f0a8339e3c281fa61704f0b48c4506532b44e6c54e4d3"
    manifest = decode(Path(__file__).with_name("version-1.manifest").read_bytes(), digest)
    assert manifest.header.origin == ORIGIN
    assert manifest.entries == [
        ROOT,
        Entry(b"a", FILE, 1, 2, 5, 0, b"", b"", ((b"k", b"v"),), (3, 4), (5, 6)),
    ]
