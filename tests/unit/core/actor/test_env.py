"""The values of spec.env, or why there are none."""

from base64 import b64encode

import pytest

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import BASE, NAMESPACE, NOW, Cluster, actor, process
from tests.unit.core.plans import table
from unpin.api.actor import PausedActor
from unpin.core.actor import env


def alice(*variables):
    return Cluster(BASE, actor("Waiting", spec={"env": variables})).view.actor(NAMESPACE, "alice")


def ref(kind, name, key, **more):
    return {"name": "A", "valueFrom": {f"{kind}KeyRef": {"name": name, "key": key, **more}}}


SECRET = {"key": b"hunter2\n", "empty": b"", "binary": b"hunter2\xff", "nul": b"hunter2\0"}
OBJECTS = {
    ("Secret", "keys"): {"data": {key: b64encode(value).decode() for key, value in SECRET.items()}},
    ("ConfigMap", "settings"): {"data": {"key": "naïve"}},
    ("ConfigMap", "empty"): {},
}
LITERAL = {"name": "A", "value": "$(HOME) $$ 'x'"}


@table(
    "variables, values",
    {
        "a value is literal": ([LITERAL], {"A": "$(HOME) $$ 'x'"}),
        "no value is the empty one": ([{"name": "A"}], {"A": ""}),
        "a Secret's value is kept to the byte": ([ref("secret", "keys", "key")], {"A": "hunter2\n"}),
        "an empty value is not a missing one": ([ref("secret", "keys", "empty")], {"A": ""}),
        "the last of a name wins": ([LITERAL, ref("configMap", "settings", "key")], {"A": "naïve"}),
        "an optional key may be missing": ([ref("configMap", "empty", "key", optional=True)], {}),
        "and then overrides nothing": (
            [LITERAL, ref("secret", "absent", "key", optional=True)],
            {"A": LITERAL["value"]},
        ),
    },
)
def test_values(variables, values):
    assert env.resolve(alice(*variables), OBJECTS) == values


@table(
    "variables, words",
    {
        "no Secret": (
            [ref("secret", "settings", "key")],
            "Secret settings, and namespace team has no such Secret",
        ),
        "no key": (
            [ref("configMap", "settings", "kye")],
            "key kye of ConfigMap settings, which has no such key",
        ),
        "not text, even if optional": ([ref("secret", "keys", "binary", optional=True)], "is not UTF-8"),
        "a NUL": ([ref("secret", "keys", "nul")], "variable A has a NUL"),
        "one too long": ([{"name": "A", "value": "hunter2" * 20_000}], "Variable A is over 128 KiB"),
        "too long together": ([{"name": n, "value": "hunter2" * 15_000} for n in "ABC"], "may take 256 KiB"),
    },
)
def test_a_refusal_names_its_cause_and_no_value(variables, words):
    with pytest.raises(env.Unusable, match=words) as refusal:
        env.resolve(alice(*variables), OBJECTS)
    assert "hunter2" not in str(refusal.value)


def test_an_actor_that_cannot_be_parsed_is_not_quoted():
    body = alice().to_json()
    body["spec"]["env"] = [{"value": "hunter2"}]
    with pytest.raises(ValueError, match=r"spec\.env\.0\.name") as error:
        PausedActor.model_validate(body)
    assert "hunter2" not in str(error.value)


def test_a_refusal_is_read_again_ever_less_often_down_to_twice_a_minute():
    cluster = Cluster(BASE, actor("Waiting", spec={"env": [LITERAL]}))
    [(key, waiting)] = cluster.view.objects["PausedActor"].items()
    waits = []
    for age in (0, 40, 3600):
        reading = env.new_reading(cluster.view, waiting, env.Unusable("no"), NOW + age)
        cluster.view.env_readings[key] = reading
        waits.append(reading.due - NOW - age)
    assert waits == [1, 10, 30]


@pytest.mark.parametrize("started_with_it", [True, False])
def test_a_running_actor_says_if_its_process_lacks_the_present_variables(started_with_it):
    run = {"env": env.digest(alice(LITERAL)) if started_with_it else None}
    _, status = for_actor(actor("Running", spec={"env": [LITERAL]}, run=run), process())
    assert status.holds("Ready")
    assert ("change spec.restart" in status.message("Ready")) != started_with_it
