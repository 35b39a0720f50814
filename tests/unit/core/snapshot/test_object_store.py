"""How a snapshot gets into its pool's object store, comes back from it, and is removed from it."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import FIRST, STORE, copy, job, node, pool, secret, silent, snapshot, stored
from tests.unit.core.plans import commands, effects, table

WITH_STORE = pool(durability={"copies": 1, "object_store": STORE})
UPLOAD, CORDON = ["UploadCopy alice-1 on a"], node("a", cordoned=True)
FAILED = job("a", "Upload", "Failed", message="ouch")


def uploading(on="a", age=0):
    return snapshot(on, spec={"copies": len(on)}, object_store=stored("Uploading", "a", age))


@table(
    "news, expected, state, protected",
    {
        "a new snapshot is uploaded": ([snapshot()], UPLOAD, "Uploading", "Uploading"),
        "not with a Secret that is refused": (
            [snapshot(), secret("no keys")],
            [],
            "Uploading",
            "UploadFailed",
        ),
        "an upload under way is left alone": (
            [uploading(), job("a", "Upload", "Working")],
            [],
            "Uploading",
            "Uploading",
        ),
        "one that the agent has forgotten is asked for again": (
            [uploading()],
            UPLOAD,
            "Uploading",
            "Uploading",
        ),
        "a failure is shown": ([uploading(), FAILED], [], "Uploading", "UploadFailed"),
        "and tried again after 1 s": ([uploading(age=1), FAILED], UPLOAD, "Uploading", "UploadFailed"),
        "by the next node that has a copy": (
            [uploading("ab", 1), FAILED],
            ["UploadCopy alice-1 on b"],
            "Uploading",
            "UploadFailed",
        ),
        "the agent's word makes it stored": (
            [uploading(), job("a", "Upload", "Done")],
            [],
            "Stored",
            "Protected",
        ),
        "but not its word about another try": (
            [uploading(), job("a", "Upload", "Done", attempt=7)],
            UPLOAD,
            "Uploading",
            "Uploading",
        ),
        "one that the store turns out to lack is no longer counted": (
            [
                snapshot(on="", object_store=stored()),
                copy("a", "Failed", store_lacks_it=True, message="ouch"),
            ],
            [],
            "Uploading",
            "SnapshotLost",
        ),
        "an upload is seen through when its pool drops the store": (
            [uploading(), pool(durability={"copies": 1})],
            UPLOAD,
            "Uploading",
            "Uploading",
        ),
        "a stored snapshot stays when its pool drops the store": (
            [snapshot(object_store=stored()), pool(durability={"copies": 1})],
            [],
            "Stored",
            "Protected",
        ),
    },
)
def test_uploads(news, expected, state, protected):
    plan, status = for_snapshot(WITH_STORE, secret(), news)
    assert (effects(plan), status.object_store.state, status.reason("Protected")) == (
        expected,
        state,
        protected,
    )


@table(
    "news, priority",
    {
        "in the background": ([snapshot()], "BACKGROUND"),
        "unless it frees a leaving node": ([snapshot(), CORDON], "DRAIN"),
        "even if it had begun": ([uploading(), job("a", "Upload", "Working", priority=2), CORDON], "DRAIN"),
    },
)
def test_the_priority_of_an_upload(news, priority):
    (upload,) = commands(for_snapshot(WITH_STORE, secret(), silent("b"), news).plan)
    assert upload.priority.name == priority


@table(
    "news, read",
    {
        "before its first use": ([], True),
        "not again within a minute": (secret(age=59), False),
        "but after it": (secret(age=60), True),
        "or after 5 s if it was refused": (secret("no keys", age=5), True),
    },
)
def test_the_secret_is_read(news, read):
    assert bool(for_snapshot(WITH_STORE, snapshot(), news).plan.stores_to_open) == read


def test_a_snapshot_that_no_node_has_is_fetched_from_the_store():
    plan, status = for_snapshot(WITH_STORE, secret(), snapshot(on="", object_store=stored()))
    (fetch,) = commands(plan)
    assert (status.holds("Ready"), fetch.sources, fetch.store.url) == (True, (), "s3://bucket/a")


def deleted(record, on="", seconds=5):
    return snapshot(on, metadata={"deleted": seconds}, object_store=record)


PURGE, RELEASE = "PurgeStored alice-1 on a", f"remove finalizer of {FIRST}"
SECRET_GONE = secret("it is gone", deleted=True)


@table(
    "news, expected",
    {
        "is removed from the store": ([deleted(stored())], [PURGE]),
        "and goes when that is done": (
            [deleted(stored("Deleting", "a")), job("a", "Purge", "Done")],
            [RELEASE],
        ),
        "not while a silent node may be uploading": (
            [deleted(stored("Uploading", "b"), on="b"), silent("b")],
            [],
        ),
        "goes at once if no upload had begun": ([deleted(stored("Uploading"))], [RELEASE]),
        "is removed with the last keys of a deleted Secret": (
            [deleted(stored(), seconds=59), SECRET_GONE],
            [PURGE],
        ),
        "for a minute": ([deleted(stored(), seconds=60), SECRET_GONE], [RELEASE]),
    },
)
def test_a_deleted_snapshot(news, expected):
    assert effects(for_snapshot(WITH_STORE, secret(), news).plan) == expected
