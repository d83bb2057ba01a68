"""How a stored dataclass declares what an older release would misread.

    feed: Annotated[str, Since(2)] = "etl_output"
    Engine = Annotated[Literal["spark", "express"], Since(2, "express")]

A document is written in the lowest format that holds it, so a stage that uses nothing new can still be rolled back.
"""

# The highest format that this release reads.
NEWEST_FORMAT = 3


class Since:
    """The format that a field, or just these values of it, first had.

    A marked field is left out while it has its default. `Since(1)` is for one that older releases can safely drop.
    """

    def __init__(self, format: int, *values: object) -> None:
        assert format <= NEWEST_FORMAT, "a release must read what it writes"
        self.format = format
        self.values = values
