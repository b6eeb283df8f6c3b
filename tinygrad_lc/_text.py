"""Users' text, on its way to a terminal or into generated code."""


def printable(text: str) -> str:
    """Control characters spelled out, so that a name cannot move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
