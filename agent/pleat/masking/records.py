"""Masking every text in an event, other than in the fields whose types say that Pleat acts on them later."""

import dataclasses
import functools
import json
from typing import Any, Literal, TypeVar, cast, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import from_json

from pleat.masking.secrets import Secrets
from pleat_tools.support.values import Masking

T = TypeVar("T")


def mask_record(record: T, secrets: Secrets) -> T:
    """Return a model or a dataclass with its secrets masked. The original is never changed."""
    secrets.refresh()
    return mask_record_as_known(record, secrets)


def mask_record_as_known(record: T, secrets: Secrets) -> T:
    """Do as `mask_record` does, without a look at the secrets' sources."""
    return cast(T, _mask_nested(record, secrets, Masking.WHOLLY))


def _mask_nested(value: Any, secrets: Secrets, how: Masking) -> Any:
    """Return a value with every text in it masked, at any depth. A record's fields each say how."""
    if how is Masking.NEVER:
        return value
    if isinstance(value, str):
        if how is Masking.AS_JSON:
            return _mask_json(value, secrets)
        return secrets.mask_as_known(value, said=how is Masking.AS_SAID)
    if isinstance(value, list | tuple):
        return type(value)(_mask_nested(each, secrets, how) for each in value)
    if isinstance(value, dict):  # Its keys are paths or the names of arguments.
        return {key: _mask_nested(each, secrets, how) for key, each in value.items()}
    if not isinstance(value, BaseModel) and not dataclasses.is_dataclass(value):
        return value
    return _mask_fields(value, secrets)


def _mask_fields(value: Any, secrets: Secrets) -> Any:
    """Return a model or a dataclass with each field masked as its type says."""
    kind: type = type(value)
    changed = {}
    for name, how in _find_field_maskings(kind).items():
        if (field := getattr(value, name)) and (masked := _mask_nested(field, secrets, how)) != field:
            changed[name] = masked
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    return dataclasses.replace(value, **changed)


def _mask_json(text: str, secrets: Secrets) -> str:
    """Return a JSON text with its known secrets masked.

    JSON's escapes could hide a secret, so the values are masked and not only their spelling.
    """
    try:
        given = from_json(text)  # Unlike the json module, it refuses nesting that is too deep to walk.
    except ValueError:
        return secrets.mask_as_known(text, said=True)
    safe = _mask_nested(given, secrets, Masking.AS_SAID)
    return secrets.mask_as_known(text if safe == given else json.dumps(safe, ensure_ascii=False), said=True)


@functools.cache
def _find_field_maskings(kind: type) -> dict[str, Masking]:
    """Return how to mask each field of a model or a dataclass that may hold text."""
    if issubclass(kind, BaseModel):
        fields = {name: (field.annotation, field.metadata) for name, field in kind.model_fields.items()}
    else:
        hints = get_type_hints(kind, include_extras=True)
        fields = {name: (hint, list(getattr(hint, "__metadata__", ()))) for name, hint in hints.items()}
    maskings = {}
    for name, (hint, marks) in fields.items():
        if get_origin(hint) is Literal or hint in (int, float, bool):
            continue
        maskings[name] = next((mark for mark in marks if isinstance(mark, Masking)), Masking.WHOLLY)
    return maskings
