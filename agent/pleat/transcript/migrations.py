"""What events of the released formats lack. All else in them is read by the events' own defaults."""

import functools
from typing import Any

from pydantic import Field

from pleat.config.providers.traits import Traits, find_traits

_TRAITS_SINCE_FORMAT_2 = (
    "choice_voids_cache", "hidden_reasoning", "thinks_unless_told", "signed_details", "keeps_prefix", "folds_to_notes",
    "cache_breakpoints", "effort_markers",
)  # fmt: skip


def stored_as(key: str, **options: Any) -> Any:
    """Return a field whose key in the file is older than its name."""
    return Field(validation_alias=key, serialization_alias=key, **options)


@functools.lru_cache(16)
def infer_format_1_traits(provider: str, model: str) -> Traits:
    """Return the traits that a request of format 1 was made with. It recorded none, and took every Claude for bound."""
    traits = find_traits(provider, model)
    is_bound = traits.bound_reasoning or traits.cache_marks
    return traits.model_copy(update=dict.fromkeys(_TRAITS_SINCE_FORMAT_2, False) | {"bound_reasoning": is_bound})
