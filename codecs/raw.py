"""JSON that has been encoded already, and that crosses a boundary as it is."""


class RawJson(bytes):
    """As the whole type of an argument or a result, it is neither encoded nor decoded."""

    #: What a transcript shows in place of the JSON.
    label = "..."

    def __repr__(self) -> str:
        return f"<{self.label}>"


def raw_json(data: bytes, label: str) -> RawJson:
    """`data`, with the words that stand for it in a transcript."""
    made = RawJson(data)
    made.label = label
    return made
