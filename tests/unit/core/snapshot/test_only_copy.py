"""The rule for an only copy, which the drain and the plugin share."""

import pytest

from unpin.api.snapshot import SnapshotStatus
from unpin.core.snapshot.only_copy import is_only_copy


@pytest.mark.parametrize(
    ("copies", "stored", "only"),
    [
        ({"here": "Verified"}, None, True),
        ({"here": "Unreachable"}, None, True),
        ({"here": "Damaged"}, None, False),
        ({"unreliable": "Verified"}, None, False),
        ({"here": "Verified", "other": "Verified"}, None, False),
        ({"here": "Verified", "other": "Transferring"}, None, True),
        ({"here": "Verified", "other": "Unreachable"}, None, True),
        ({"here": "Verified", "unreliable": "Verified"}, None, True),
        ({"here": "Verified"}, "Uploading", True),
        ({"here": "Verified"}, "Stored", False),
    ],
)
def test_a_copy_is_the_only_one_until_another_is_verified_in_a_reliable_place(copies, stored, only):
    status = SnapshotStatus.model_validate(
        {
            "copies": [{"node": node, "state": state} for node, state in copies.items()],
            "objectStore": stored and {"url": "s3://bucket/a", "secretRef": {"name": "s"}, "state": stored},
        }
    )
    assert is_only_copy(status, "here", lambda node: node != "unreliable") is only
