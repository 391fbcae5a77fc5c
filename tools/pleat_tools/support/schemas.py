"""Making a JSON schema as short and as plain as servers like it."""

from typing import Any

_NOISE = ("title", "default", "minimum", "maximum", "exclusiveMinimum", "minLength", "maxItems", "discriminator")


def simplify_schema(schema: dict[str, Any], named: dict[str, Any], inside: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a schema with references written out, optional types made plain and needless keywords dropped.

    Schemas are paid for in every request, and some servers refuse `$ref` and `anyOf`. `named` has the definitions.
    Those in `inside` are being written out already, so references to them stay.
    """
    options = [option for option in schema.get("anyOf", []) if option != {"type": "null"}]
    if len(options) == 1:
        schema = {**schema, **options[0], "anyOf": None}
    if schema.get("$ref") and (name := schema["$ref"].rpartition("/")[2]) not in inside:
        return simplify_schema({**named[name], **schema, "$ref": None}, named, (*inside, name))
    lean = {key: value for key, value in schema.items() if key not in _NOISE and value is not None}
    if lean.get("additionalProperties") is False:
        del lean["additionalProperties"]
    for key, value in lean.items():
        if key in ("properties", "patternProperties"):
            lean[key] = {name: simplify_schema(field, named, inside) for name, field in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            lean[key] = [simplify_schema(option, named, inside) for option in value]
        elif key in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
            lean[key] = simplify_schema(value, named, inside)
    return lean
