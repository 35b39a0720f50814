"""Describes to protobuf the few fields of CRIU's images that the agent reads or changes.

The numbers are from CRIU's images/*.proto. Protobuf keeps all other fields as they are, so these descriptions
also fit the images of a newer CRIU. Text is declared as bytes, because a file's name need not be UTF-8.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

_Descriptor = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"integer": _Descriptor.TYPE_UINT64, "bytes": _Descriptor.TYPE_BYTES}


class Field(NamedTuple):
    """One field of a protobuf message."""

    number: int
    kind: 'Literal["integer", "bytes"] | Mapping[str, Field]'  # a mapping has the fields of an inner message
    repeated: bool = False


def _describe(message: descriptor_pb2.DescriptorProto, fields: Mapping[str, Field]) -> None:
    for name, (number, kind, repeated) in fields.items():
        label = _Descriptor.LABEL_REPEATED if repeated else _Descriptor.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        if isinstance(kind, str):
            field.type = _SCALARS[kind]
        else:
            field.type, field.type_name = _Descriptor.TYPE_MESSAGE, name.title()
            _describe(message.nested_type.add(name=field.type_name), kind)


def message_class(name: str, fields: Mapping[str, Field]) -> type[Message]:
    """Make the class of a protobuf message that has these fields."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto", syntax="proto2")
    _describe(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


_REGULAR_FILE = {
    "name": Field(6, "bytes"),
    "size": Field(8, "integer"),
    "external": Field(9, "integer"),
    "mode": Field(10, "integer"),
    "build_id": Field(11, "integer", repeated=True),
}
_INET_SOCKET = {
    "type": Field(4, "integer"),
    "port": Field(7, "integer"),
    "peer_port": Field(8, "integer"),
    "address": Field(11, "integer", repeated=True),  # words of 32 bits
}
_WATCH = {"handle": Field(7, {"path": Field(4, "bytes")})}

FileEntry = message_class(  # of files.img
    "FileEntry",
    {
        "regular": Field(3, _REGULAR_FILE),
        "inet": Field(4, _INET_SOCKET),
        "inotify": Field(13, {"watches": Field(5, _WATCH, repeated=True)}),
    },
)
_MAPPING = {
    "start": Field(1, "integer"),
    "end": Field(2, "integer"),
    "flags": Field(6, "integer"),
    "status": Field(7, "integer"),
    "advice": Field(9, "integer"),  # a bit for each MADV_ number
}
MemoryEntry = message_class("MemoryEntry", {"mappings": Field(14, _MAPPING, repeated=True)})  # of mm-PID.img
PagemapEntry = message_class(
    "PagemapEntry",
    {
        "address": Field(1, "integer"),
        "few_pages": Field(2, "integer"),  # what older releases of CRIU read in place of `pages`
        "flags": Field(4, "integer"),
        "pages": Field(5, "integer"),
    },
)
MountEntry = message_class("MountEntry", {"path": Field(7, "bytes"), "options": Field(9, "bytes")})
