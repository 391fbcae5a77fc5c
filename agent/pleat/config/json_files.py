"""Reading a JSON file that a person wrote."""

from pathlib import Path
from typing import Any

from pleat.errors import UsageError
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

FILE_LIMIT = 256_000  # bytes


def read_object(file: Path) -> dict[str, Any]:
    """Return the JSON object in a file, without its "$schema" key, or raise UsageError. An empty file gives {}."""
    try:
        if files.measure_regular_file(file) > FILE_LIMIT:
            raise UsageError(f"{file} is over the limit of {FILE_LIMIT // 1000} kB for settings.")
        text = files.load_text(file).strip("\0") or "{}"
        given = _parse_json5(text) if text.strip() else {}
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except ToolError as error:
        raise UsageError(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {str(error).replace('<string>:', 'line ')}") from error
    if not isinstance(given, dict):
        raise UsageError(f"{file} should hold one JSON object.")
    return {key: value for key, value in given.items() if key != "$schema"}


def _parse_json5(text: str) -> Any:
    import json5  # takes comments and trailing commas

    return json5.loads(text, allow_duplicate_keys=False)
