"""The CRDs follow the models."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from pydantic import Field, create_model

from unpin.api.crds.kinds import KINDS
from unpin.api.crds.render import definition
from unpin.api.crds.schema import structural
from unpin.api.model import Model
from unpin.api.resource import Status
from unpin.cli.crds import crds


def run(*args):
    return CliRunner().invoke(crds, [str(arg) for arg in args])


def schema_of(annotation, default):
    spec = create_model("Spec", __base__=Model, new_field=(annotation, default))
    thing = create_model("Thing", __base__=Model, __doc__="A thing.", spec=spec, status=Status)
    return structural(thing)["properties"]["spec"]["properties"]["newField"]


def undescribed(node, path):
    for name, field in node.get("items", node).get("properties", {}).items():
        if "description" not in field:
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


def test_the_committed_crds_are_current():
    result = run("--check", Path(__file__).parents[3] / "crds")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", ["snapshots.yaml", "stray.yaml", "policies/workerpools.yaml"])
def test_the_check_names_a_file_that_drifted(tmp_path, name):
    run("--write", tmp_path)
    assert run("--check", tmp_path).exit_code == 0
    (tmp_path / name).write_text("edited: true\n")
    result = run("--check", tmp_path)
    assert result.exit_code == 1
    assert name in result.output


def test_all_three_kinds_are_printed():
    kinds = [crd["spec"]["names"]["kind"] for crd in yaml.safe_load_all(run().output)]
    assert kinds == ["WorkerPool", "PausedActor", "Snapshot"]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.model.__name__)
def test_every_field_is_described(kind):
    schema = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".metadata"]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.model.__name__)
def test_no_spec_is_refused_with_a_pattern(kind):
    """Give a field that has a pattern its `must_be`."""
    schema = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert '"pattern":' not in json.dumps(schema["properties"]["spec"])


@pytest.mark.parametrize(
    ("annotation", "default", "expected"),
    [
        (str | None, None, {"type": "string"}),
        (tuple[str, ...], (), {"type": "array", "items": {"type": "string"}, "default": []}),
        (float, Field(gt=0), {"type": "number", "minimum": 0, "exclusiveMinimum": True}),
    ],
)
def test_a_new_field_needs_no_change_to_the_generator(annotation, default, expected):
    assert schema_of(annotation, default) == expected


def test_a_type_that_no_crd_can_hold_is_an_error():
    with pytest.raises(ValueError, match="cannot express anyOf"):
        schema_of(bool | list[str], True)
