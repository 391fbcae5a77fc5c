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


def masked(record: T, secrets: Secrets) -> T:
    """A copy of a model or a dataclass, or the record itself if it holds no secret."""
    secrets.refresh()
    return cast(T, _masked(record, secrets, Masking.WHOLLY))


def _masked(value: Any, secrets: Secrets, how: Masking) -> Any:
    if how is Masking.NEVER:
        return value
    if isinstance(value, str):
        return (
            _masked_json(value, secrets)
            if how is Masking.AS_JSON
            else secrets.mask_as_known(value, how is Masking.AS_SAID)
        )
    if isinstance(value, list | tuple):
        return type(value)(_masked(each, secrets, how) for each in value)
    if isinstance(value, dict):  # Its keys are paths or the names of arguments.
        return {key: _masked(each, secrets, how) for key, each in value.items()}
    if not isinstance(value, BaseModel) and not dataclasses.is_dataclass(value):
        return value
    kind: type = type(value)
    fields = {name: _masked(getattr(value, name), secrets, how) for name, how in _fields_of(kind).items()}
    changed = {name: each for name, each in fields.items() if each != getattr(value, name)}
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed) if changed else value
    return dataclasses.replace(value, **changed)  # type: ignore[type-var]


def _masked_json(text: str, secrets: Secrets) -> str:
    """JSON's escapes could hide a secret, so the values are masked and not only their spelling."""
    try:
        given = from_json(text)  # Unlike the json module, it refuses nesting that is too deep to walk.
    except ValueError:
        return secrets.mask_as_known(text, said=True)
    safe = _masked(given, secrets, Masking.AS_SAID)
    return secrets.mask_as_known(text if safe == given else json.dumps(safe, ensure_ascii=False), said=True)


@functools.cache
def _fields_of(kind: type) -> dict[str, Masking]:
    if issubclass(kind, BaseModel):
        fields = {name: (field.annotation, field.metadata) for name, field in kind.model_fields.items()}
    else:
        hints = get_type_hints(kind, include_extras=True)
        fields = {name: (hint, list(getattr(hint, "__metadata__", ()))) for name, hint in hints.items()}
    return {
        name: next((mark for mark in marks if isinstance(mark, Masking)), Masking.WHOLLY)
        for name, (hint, marks) in fields.items()
        if get_origin(hint) is not Literal and hint not in (int, float, bool)
    }
