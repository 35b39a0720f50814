"""Kopf's handlers. They only feed the view: a change to one object may need decisions for many others.

All are `on.event`, the one kind of handler for which Kopf writes nothing to the object.
"""

import kopf

from unpin.controller.handlers import actors, lifecycle, namespaces, nodes, pods, pools, snapshots


def registry() -> kopf.OperatorRegistry:
    handlers = kopf.OperatorRegistry()
    for module in (lifecycle, pools, actors, snapshots, nodes, pods, namespaces):
        module.register(handlers)
    return handlers
