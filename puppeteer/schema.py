"""The base of every settings class, and how its mistakes are reported."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from puppeteer.router.errors import PuppeteerError


class Section(BaseModel):
    """Frozen, and closed to unknown keys. The string under a field is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def changed_fields(self) -> list[str]:
        return [name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default]

    @classmethod
    def checked(cls, values: Mapping[str, Any], place: object) -> Self:
        """Validate `values`, and name all their mistakes at once."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise PuppeteerError(f"{place}: " + "\n  ".join(mistakes_in(error))) from error


def mistakes_in(error: ValidationError) -> list[str]:
    """Without the values, one of which may be a key that was pasted in the wrong place."""
    return [
        f"{'.'.join(map(str, found['loc']))}: {found['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for found in error.errors()
        # A list whose only item is wrong also counts as empty.
        if not (found["type"] == "too_short" and found["input"] and error.error_count() > 1)
    ]
