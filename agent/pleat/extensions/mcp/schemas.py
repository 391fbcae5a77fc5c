"""Making any server's schema one that every provider takes. One bad schema would fail every request."""

import json
from typing import Any

DEEPEST = 8
_TYPES = {str: "string", float: "number", int: "integer", bool: "boolean", list: "array", dict: "object"}


def make_portable(schema: Any) -> dict[str, Any]:
    """Return a schema as an object with properties, and with no references, unions or rare keywords at any depth."""
    plain = _simplify(schema, schema, 0)
    result = {"type": "object", "properties": plain.get("properties", {})}
    if "required" in plain:
        result["required"] = plain["required"]
    return result


def _simplify(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    """Return a schema in the common keywords. Other types, choices and bounds move into its description."""
    schema = _flatten(schema, root, depth)
    kinds, choices = _list_types(schema), _list_choices(schema)
    kind = kinds[0] if len(kinds) == 1 else ""
    plain: dict[str, Any] = {"type": kind} if kind else {}
    notes = [schema["description"]] if isinstance(schema.get("description"), str) else []
    if len(kinds) > 1:
        notes.append(f"Its type is {' or '.join(kinds)}.")
    if choices and kind == "string" and all(isinstance(each, str) and each for each in choices):
        plain["enum"] = choices
    elif choices:
        notes.append(f"One of {json.dumps(choices)}.")
    for key in ("format", "minimum", "maximum", "default"):
        if schema.get(key) is not None:
            notes.append(f"{key}: {json.dumps(schema[key])}.")
    if notes:
        plain["description"] = " ".join(notes)[:1000]
    if "array" in kinds:
        plain["items"] = _simplify(schema.get("items"), root, depth + 1)
    if "object" in kinds and isinstance(fields := schema.get("properties"), dict) and depth < DEEPEST:
        plain["properties"] = {name: _simplify(each, root, depth + 1) for name, each in fields.items()}
        if required := [name for name in _list_required(schema) if name in fields]:
            plain["required"] = required
    return plain


def _flatten(schema: Any, root: Any, depth: int) -> dict[str, Any]:
    """Follow a reference, and make one schema of a union's options."""
    if depth > DEEPEST:
        return {"type": "object"}
    if not isinstance(schema, dict):
        return {}
    if isinstance(reference := schema.get("$ref"), str):
        target = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        schema = _flatten(target, root, depth + 3) | {key: value for key, value in schema.items() if key != "$ref"}
    for keyword in ("allOf", "anyOf", "oneOf"):
        listed_options = schema.get(keyword)
        if not isinstance(listed_options, list):
            continue
        options = [_flatten(each, root, depth + 1) for each in listed_options]
        options = [each for each in options if each.get("type") != "null"]
        if options:
            schema = _merge_options(schema, keyword, options)
    return dict(schema)


def _merge_options(schema: dict[str, Any], keyword: str, options: list[dict[str, Any]]) -> dict[str, Any]:
    """Return `schema` with the options of its allOf, anyOf or oneOf merged into it."""
    joined = options[0] if keyword == "allOf" or len(options) == 1 else _build_union(options)
    merged = joined | {key: value for key, value in schema.items() if key != keyword}
    all_fields = [each["properties"] for each in (*options, schema) if isinstance(each.get("properties"), dict)]
    if not all_fields:
        return merged
    variants: dict[str, list[Any]] = {}
    for fields in all_fields:
        for name, form in fields.items():
            variants.setdefault(name, []).append(form)
    merged["properties"] = {name: forms[0] if len(forms) == 1 else {keyword: forms} for name, forms in variants.items()}
    needed = [set(_list_required(each)) for each in options]
    shared = set.union(*needed) if keyword == "allOf" else set.intersection(*needed)
    merged["required"] = sorted(shared | set(_list_required(schema)))
    return merged


def _build_union(options: list[dict[str, Any]]) -> dict[str, Any]:
    """Return one schema that takes every value that any of the options takes."""
    kinds = [_list_types(each) for each in options]
    joined: dict[str, Any] = {"type": [kind for each in kinds for kind in each] if all(kinds) else []}
    if all(map(_list_choices, options)):
        joined["enum"] = [choice for each in options for choice in _list_choices(each)]
    if elements := [each["items"] for each in options if "items" in each]:
        joined["items"] = {"anyOf": elements}
    if descriptions := dict.fromkeys(str(each["description"]) for each in options if each.get("description")):
        joined["description"] = " Or: ".join(descriptions)
    return joined


def _list_types(schema: dict[str, Any]) -> list[str]:
    """Return the JSON types that a schema states or implies. With none, any value will do."""
    stated = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    implied = [_TYPES[type(each)] for each in _list_choices(schema)]
    implied += [kind for key, kind in (("properties", "object"), ("items", "array")) if key in schema]
    kinds = list(dict.fromkeys([str(each) for each in stated if each in _TYPES.values()] or implied))
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def _list_choices(schema: dict[str, Any]) -> list[Any]:
    """Return the values of a schema's `const` or `enum`, without null and without repeats."""
    given = [schema["const"]] if "const" in schema else schema.get("enum")
    if not isinstance(given, list):
        return []
    choices = []
    for each in given:
        if each is not None and each not in choices:
            choices.append(each)
    return choices


def _list_required(schema: dict[str, Any]) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
