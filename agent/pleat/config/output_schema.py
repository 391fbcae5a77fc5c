"""The JSON Schema that a script wants the answer to fit."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from pleat.errors import UsageError
from pleat_tools.support import files
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

LARGEST = 200_000  # bytes; it is sent with every request
MOST_FAULTS = 5


@dataclass(frozen=True)
class OutputSchema:
    validator: Any

    @classmethod
    def load(cls, file: Path) -> "OutputSchema":
        """Read a schema. Raise UsageError if it is none."""
        import jsonschema
        import referencing

        try:
            if files.measure_regular_file(file) > LARGEST:
                raise UsageError(f"{file} is over the limit of {LARGEST:,} bytes for a schema.")
            schema = json.loads(files.load_text(file))
            kind = jsonschema.validators.validator_for(schema)
            kind.check_schema(schema)
        except (OSError, ToolError) as error:
            raise UsageError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from error
        except (ValueError, TypeError, AttributeError, RecursionError, jsonschema.SchemaError) as error:
            raise UsageError(f"{file} is no JSON Schema: {getattr(error, 'message', error)}") from error
        return cls(kind(schema, registry=referencing.Registry()))  # With an empty registry, no $ref is fetched.

    @property
    def instruction(self) -> str:
        schema = json.dumps(self.validator.schema, ensure_ascii=False)
        return f"A program reads your final answer. Make it one JSON value, with no other text, that fits:\n{schema}"

    def find_fault(self, answer: str) -> str:
        """Return why an answer does not fit, or "" if it does."""
        from referencing.exceptions import Unresolvable

        try:
            errors = list(self.validator.iter_errors(json.loads(answer, parse_constant=_refuse_constant)))
        except (ValueError, OverflowError, RecursionError) as error:
            return f"it is not JSON: {error}"
        except Unresolvable as error:
            raise UsageError(f"The output schema has a $ref that is not in its file: {error.ref}") from error
        except (AttributeError, TypeError) as error:
            raise UsageError("The output schema has a $ref that leads to something other than a schema.") from error
        return "; ".join(one_line(f"{error.json_path}: {error.message}", 300) for error in errors[:MOST_FAULTS])


def remove_fence(answer: str) -> str:
    """Return an answer without the Markdown code fence that models put around JSON."""
    return re.sub(r"\A```\w*\s*\n(.*)\n```\Z", r"\1", answer.strip(), flags=re.S)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")
