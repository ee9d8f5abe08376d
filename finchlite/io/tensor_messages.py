"""The protobuf classes of AlphaGenome's `Tensor` and `TensorChunk`."""

from functools import cache
from typing import Any

from finchlite.io.extras import require

_PACKAGE = "google.gdm.gdmscience.alphagenome.v1main"
#: The names of each enum's values, in the order of their numbers.
DATA_TYPES = (
    "unspecified", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8", "uint32",
    "uint64", "bool", "float16",
)  # fmt: skip
COMPRESSIONS = ("none", "zstd")


def message_class(name: str) -> Any:
    factory = require("google.protobuf.message_factory", "alphagenome")
    return factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


@cache
def _pool() -> Any:
    """A pool of our own: in the default one, these names would clash with AlphaGenome's."""
    descriptors = require("google.protobuf.descriptor_pb2", "alphagenome")
    file = descriptors.FileDescriptorProto(name="tensor.proto", package=_PACKAGE, syntax="proto3")
    for enum_name, prefix, names in (
        ("DataType", "DATA_TYPE", DATA_TYPES),
        ("CompressionType", "COMPRESSION_TYPE", COMPRESSIONS),
    ):
        enum = file.enum_type.add(name=enum_name)
        for number, name in enumerate(names):
            enum.value.add(name=f"{prefix}_{name.upper()}", number=number)

    chunk = file.message_type.add(name="TensorChunk")
    chunk.field.add(name="data", number=1, type="TYPE_BYTES")
    chunk.field.add(
        name="compression_type", number=2, type="TYPE_ENUM", type_name="CompressionType"
    )

    tensor = file.message_type.add(name="Tensor")
    tensor.oneof_decl.add(name="payload")
    tensor.field.add(name="shape", number=1, type="TYPE_INT32", label="LABEL_REPEATED")
    tensor.field.add(name="data_type", number=2, type="TYPE_ENUM", type_name="DataType")
    tensor.field.add(
        name="array", number=3, type="TYPE_MESSAGE", type_name="TensorChunk", oneof_index=0
    )
    tensor.field.add(name="chunk_count", number=4, type="TYPE_INT64", oneof_index=0)

    pool = require("google.protobuf.descriptor_pool", "alphagenome").DescriptorPool()
    pool.Add(file)
    return pool
