"""Puts a plan into short words, so that a table can say what it expects."""

import pytest

from tests.unit.core.news import NOW
from unpin.api import names
from unpin.core.plan import Confirm, Create, Delete, Patch, Plan, PostEvent, SendCommand, WriteStatus


def table(columns, rows):
    """Run a test once for each row. A row's key states its rule, and is the test's id."""
    return pytest.mark.parametrize(columns, list(rows.values()), ids=list(rows))


def _patch(patch):
    name = patch.obj.metadata.name
    match patch.metadata:
        case {"finalizers": finalizers}:
            return f"{'add' if names.FINALIZER in finalizers else 'remove'} finalizer of {name}"
        case {"annotations": {names.GUARD_ANNOTATION: mark}} | {
            "annotations": {names.DRAIN_ANNOTATION: mark}
        }:
            return f"mark {name} {mark}"
        case {"annotations": {names.SEAL_ANNOTATION: _}}:
            return f"write seal of {name}"
        case {"labels": {names.CHANGED_LABEL: "true"}}:
            return f"mark {name} changed"
    raise AssertionError(f"unexpected patch of {name}: {patch.metadata}")


def _words(action):
    match action:
        case WriteStatus(obj):
            return f"write {obj.metadata.name}"
        case Patch():
            return _patch(action)
        case Create(key, body):
            return f"create {body['metadata']['labels'].get(names.ROLE_LABEL, key.name)}"
        case Delete(obj, grace):
            return f"delete {obj.metadata.name}" + ("" if grace is None else f" in {grace} s")
        case Confirm(key):
            return f"confirm {key.name}"
        case SendCommand(node, command):
            return f"{command.kind} {command.id} on {node}"
    return None


def steps(plan):
    """Every write, live read and command, in order."""
    return list(filter(None, map(_words, plan.actions)))


def effects(plan):
    """The steps, without the writes of a status."""
    return steps(Plan([action for action in plan.actions if not isinstance(action, WriteStatus)]))


def actions(plan, kind):
    return [action for action in plan.actions if isinstance(action, kind)]


def commands(plan):
    return [action.command for action in actions(plan, SendCommand)]


def events(plan):
    return [event.reason for event in actions(plan, PostEvent)]


def status_after(plan, obj):
    """The status that the object has once the plan is carried out."""
    return next((write.status for write in actions(plan, WriteStatus) if write.obj is obj), obj.status)


def wait(plan):
    """The seconds until the decision is made again, if no news comes."""
    return plan.again_at - NOW
