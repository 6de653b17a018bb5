"""The `#[metadata]` section: objects, in TVM's JSON, that the text refers to as `meta[KIND][i]`."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from baton.base.errors import FormatError
from baton.graph.expr import Constant
from baton.graph.text.records import RecordReader, record_of
from baton.graph.types import ANY, Hole, symbol, tensor_type

CONSTANT = "relay.Constant"


def metadata_of(constants: Sequence[Constant]) -> str:
    """With every field that TVM needs in order to load it."""
    device = {"device_type_int": "-1", "memory_scope": "4", "target": "0", "virtual_device_id": "-1"}
    fields = {"_checked_type_": "0", "span": "0", "virtual_device_": "3"}
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [CONSTANT], "data": [2]},
        {"type_key": "Array", "data": list(range(5, 5 + len(constants)))},
        {"type_key": "VirtualDevice", "attrs": device},
        {"type_key": "runtime.String"},
        *({"type_key": CONSTANT, "attrs": {**fields, "data": str(i)}} for i in range(len(constants))),
    ]
    arrays = [base64.b64encode(record_of(x.value)).decode() for x in constants]
    return json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": arrays, "attrs": {"tvm_version": "0.19.0"}})


class Metadata:
    """Objects are decoded when asked for. One of a kind that means nothing to Baton is None."""

    def __init__(self, section: str, extra: Mapping[str, Sequence[Any]]) -> None:
        self._extra = extra
        self._decoded: dict[int, Any] = {}
        self._symbols: set[str] = set()
        with _reading():
            self._json: Any = json.JSONDecoder().raw_decode(section.strip() or "{}")[0]
            root = self._json["nodes"][self._json["root"]] if self._json else {}
            places = zip(root.get("keys", ()), root.get("data", ()), strict=True)
            self._tables = {kind: list(self._json["nodes"][place].get("data", ())) for kind, place in places}

    def has(self, kind: str) -> bool:
        return kind in self._tables or kind in self._extra

    def get(self, kind: str, position: int) -> Any:
        own, extra = self._tables.get(kind, ()), self._extra.get(kind, ())
        if position >= len(own) + len(extra):
            raise FormatError(f"the metadata has only {len(own) + len(extra)} objects of kind {kind}")
        with _reading():
            return self._object(own[position]) if position < len(own) else extra[position - len(own)]

    def _object(self, number: int | str) -> Any:
        if (number := int(number)) not in self._decoded:
            self._decoded[number] = self._decode(self._json["nodes"][number])
        return self._decoded[number]

    def _decode(self, entry: dict[str, Any]) -> Any:
        fields = entry.get("attrs", {})
        match entry["type_key"]:
            case "relay.Constant":
                record = base64.b64decode(self._json["b64ndarrays"][int(fields["data"])])
                return Constant(RecordReader(record, "a constant in the metadata").tensor())
            case "Array":
                return tuple(map(self._object, entry.get("data", ())))
            case "runtime.String":
                return entry.get("repr_str") or base64.b64decode(entry.get("repr_b64", "")).decode()
            case "runtime.BoxInt" | "IntImm":
                return int(entry.get("repr_str") or fields["value"])
            case "runtime.BoxFloat" | "FloatImm":
                return float(entry.get("repr_str") or fields["value"])
            case "tir.Any":
                return ANY
            case "tir.Var" | "tir.SizeVar":
                name = self._object(fields["name"])
                while name in self._symbols:
                    name += "_"
                self._symbols.add(name)
                return symbol(name)
            case "relay.TensorType":
                return tensor_type(self._object(fields["shape"]), fields["dtype"])
            case "IncompleteType":
                return Hole()
            case kind if kind.startswith("relay.attrs."):
                return AttributeObject(fields, self)
        return None

    def attribute(self, text: str, default: Any) -> Any:
        """A field is a string whether it holds a number, a name or an object's place. The default tells."""
        with _reading():
            if isinstance(default, bool | int | float):
                return float(text) if isinstance(default, float) else type(default)(int(text))
            is_place = text.isdigit() and int(text) < len(self._json["nodes"])
            return self._object(text) if is_place else text


class AttributeObject:
    """All the attributes of a call, as one entry."""

    def __init__(self, fields: Mapping[str, str], metadata: Metadata) -> None:
        self._fields, self._metadata = fields, metadata

    def among(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        known = defaults.keys() & self._fields.keys()
        return {name: self._metadata.attribute(self._fields[name], defaults[name]) for name in known}


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as cause:
        raise FormatError(f"the metadata section is damaged ({type(cause).__name__}: {cause})") from None
