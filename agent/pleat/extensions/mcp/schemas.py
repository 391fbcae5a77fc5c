"""Making any server's schema one that every provider takes. One bad schema would fail every request."""

import json
from typing import Any

DEEPEST = 8
_TYPES = {str: "string", float: "number", int: "integer", bool: "boolean", list: "array", dict: "object"}


def portable(schema: Any) -> dict[str, Any]:
    """An object with properties, and with no references, unions or rare keywords at any depth."""
    plain = _plain(schema, schema, 0)
    return {"type": "object", "properties": plain.get("properties", {})} | {
        key: plain[key] for key in ("required",) if key in plain
    }


def _plain(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    schema = _flattened(schema, root, depth)
    kinds, choices = _kinds(schema), _choices(schema)
    kind = kinds[0] if len(kinds) == 1 else ""
    plain: dict[str, Any] = {"type": kind} if kind else {}
    notes = [schema["description"]] if isinstance(schema.get("description"), str) else []
    notes += [f"Its type is {' or '.join(kinds)}."] * (len(kinds) > 1)
    if choices and kind == "string" and all(isinstance(each, str) and each for each in choices):
        plain["enum"] = choices
    elif choices:
        notes.append(f"One of {json.dumps(choices)}.")
    notes += (
        f"{key}: {json.dumps(schema[key])}."
        for key in ("format", "minimum", "maximum", "default")
        if schema.get(key) is not None
    )
    if notes:
        plain["description"] = " ".join(notes)[:1000]
    if "array" in kinds:
        plain["items"] = _plain(schema.get("items"), root, depth + 1)
    if "object" in kinds and isinstance(fields := schema.get("properties"), dict) and depth < DEEPEST:
        plain["properties"] = {name: _plain(each, root, depth + 1) for name, each in fields.items()}
        if required := [name for name in _required(schema) if name in fields]:
            plain["required"] = required
    return plain


def _flattened(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    """Follow a reference, and make one schema of a union's options."""
    if not isinstance(schema, dict) or depth > DEEPEST:
        return {"type": "object"} if depth > DEEPEST else {}
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        schema = _flattened(target, root, depth + 3) | {key: value for key, value in schema.items() if key != "$ref"}
    for keyword in ("allOf", "anyOf", "oneOf"):
        listed_options = schema.get(keyword)
        options = (
            [_flattened(each, root, depth + 1) for each in listed_options] if isinstance(listed_options, list) else []
        )
        if not (options := [each for each in options if each.get("type") != "null"]):
            continue
        joined = options[0] if keyword == "allOf" or len(options) == 1 else _any_of(options)
        merged = joined | {key: value for key, value in schema.items() if key != keyword}
        all_fields = [each["properties"] for each in (*options, schema) if isinstance(each.get("properties"), dict)]
        if all_fields:
            variants = {
                name: [each[name] for each in all_fields if name in each] for fields in all_fields for name in fields
            }
            merged["properties"] = {
                name: forms[0] if len(forms) == 1 else {keyword: forms} for name, forms in variants.items()
            }
            needed = [set(_required(each)) for each in options]
            shared = set.union(*needed) if keyword == "allOf" else set.intersection(*needed)
            merged["required"] = sorted(shared | set(_required(schema)))
        schema = merged
    return dict(schema)


def _any_of(options: list[dict[str, Any]]) -> dict[str, Any]:
    """It takes every value that any of them takes."""
    kinds = [_kinds(each) for each in options]
    joined: dict[str, Any] = {"type": [kind for each in kinds for kind in each] if all(kinds) else []}
    if all(map(_choices, options)):
        joined["enum"] = [choice for each in options for choice in _choices(each)]
    if elements := [each["items"] for each in options if "items" in each]:
        joined["items"] = {"anyOf": elements}
    if descriptions := dict.fromkeys(str(each["description"]) for each in options if each.get("description")):
        joined["description"] = " Or: ".join(descriptions)
    return joined


def _kinds(schema: dict[str, Any]) -> list[str]:
    """With none, any value will do."""
    stated = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    implied = [_TYPES[type(each)] for each in _choices(schema)]
    implied += [kind for key, kind in (("properties", "object"), ("items", "array")) if key in schema]
    kinds = list(dict.fromkeys([str(each) for each in stated if each in _TYPES.values()] or implied))
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def _choices(schema: dict[str, Any]) -> list[Any]:
    given = [schema["const"]] if "const" in schema else schema.get("enum")
    return (
        [each for n, each in enumerate(given) if each is not None and each not in given[:n]]
        if isinstance(given, list)
        else []
    )


def _required(schema: dict[str, Any]) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
