"""Parse a recipe string part by part, with errors that name the offending part."""

import re

from ntnindex.errors import RecipeError


class RecipeParser:
    """The comma-separated `parts` of `text`, and the `position` of the next one to consume."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise RecipeError(f"a recipe must be a string such as 'NTN16384,ASMK128', got {text!r}")
        self.parts, self.position = [part.strip() for part in text.split(",")], 0
        self.text = ",".join(self.parts)

    @property
    def remainder(self) -> str:
        return ",".join(self.parts[self.position :])

    def accept(self, pattern: str) -> re.Match[str] | None:
        """Consume the next part if it matches `pattern`."""
        if self.position == len(self.parts):
            return None
        if match := re.fullmatch(pattern, self.parts[self.position]):
            self.position += 1
        return match

    def expect(self, pattern: str, expected: str) -> re.Match[str]:
        """Consume the next part, or raise an error that describes what was `expected`."""
        if match := self.accept(pattern):
            return match
        raise self.make_error(expected)

    def expect_end(self) -> None:
        if self.position < len(self.parts):
            raise self.make_error("the end of the recipe")

    def make_error(self, expected: str, offset: int = 0) -> RecipeError:
        """Create the error for the part at `position + offset`."""
        index, received = self.position + offset, "nothing more"
        if index < len(self.parts):
            received = f"{self.parts[index]!r} as part {index + 1}"
        return RecipeError(f"the recipe {self.text!r} has {received}; expected {expected}")
