"""What attacks, goals and defences share: a name in the report, and declared settings."""

import re
from typing import Any

from jaxsec import settings


class Part:
    """Its class's name gives it a `name` for rows of results, and a `title` for the page."""

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()

    def __post_init__(self) -> None:
        settings.check(self)

    def options(self) -> dict[str, Any]:
        """Its plain fields, for the report."""
        values = vars(self).items()
        return {
            name: value for name, value in values if isinstance(value, str | int | float | None)
        }
