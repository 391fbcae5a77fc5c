"""Making any server's schema one that every provider takes. One bad schema would fail every request."""

import json
from typing import Any

DEEPEST = 8
_TYPES = ("string", "number", "integer", "boolean", "array", "object")


def portable(schema: Any) -> dict[str, Any]:
    """An object with properties, and with no references, unions or rare keywords at any depth."""
    plain = _plain(schema, schema, 0)
    return {"type": "object", "properties": plain.get("properties", {})} | {
        key: plain[key] for key in ("required",) if key in plain
    }


def _plain(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    schema = _flattened(schema, root, depth)
    kinds = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    choices = [each for each in choices if each is not None] if isinstance(choices, list) else []
    guess = "object" if "properties" in schema else "array" if "items" in schema else "string"
    kind = next((each for each in kinds or () if each in _TYPES), guess)
    plain: dict[str, Any] = {"type": kind}
    notes = [schema["description"]] if isinstance(schema.get("description"), str) else []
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
    if kind == "array":
        plain["items"] = _plain(schema.get("items"), root, depth + 1)
    if kind == "object" and isinstance(fields := schema.get("properties"), dict) and depth < DEEPEST:
        plain["properties"] = {name: _plain(each, root, depth + 1) for name, each in fields.items()}
        if required := [name for name in _required(schema) if name in fields]:
            plain["required"] = required
    return plain


def _flattened(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    """Follow a reference, and merge a union's objects. Of a union of other things, the first stands for all."""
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
        merged = options[0] | {key: value for key, value in schema.items() if key != keyword}
        all_fields = [each["properties"] for each in (*options, schema) if isinstance(each.get("properties"), dict)]
        if all_fields:
            merged["properties"] = {name: value for each in all_fields for name, value in each.items()}
            needed = [set(_required(each)) for each in options]
            shared = set.union(*needed) if keyword == "allOf" else set.intersection(*needed)
            merged["required"] = sorted(shared | set(_required(schema)))
        schema = merged
    return dict(schema)


def _required(schema: dict[str, Any]) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
