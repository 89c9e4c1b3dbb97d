"""Making names fit Python."""

import keyword
import re
import unicodedata
from collections.abc import Container, Iterable


def is_valid_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def identifier(text: str, taken: Container[str] = ()) -> str:
    """The Python name nearest to `text` that is not `taken`."""
    text = unicodedata.normalize("NFKC", text)  # As Python does to the names in the model's code.
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text)
    if not name.isidentifier():
        name = f"_{name}"
    if keyword.iskeyword(name):
        name += "_"
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name.rstrip('_')}_{number}"
    return candidate


def identifiers(texts: Iterable[str]) -> dict[str, str]:
    """A distinct Python name for each text. One that is a Python name already keeps it."""
    texts = list(texts)
    names = {text: text for text in texts if identifier(text) == text}
    taken = set(names)
    for text in texts:
        if text not in names:
            names[text] = identifier(text, taken)
            taken.add(names[text])
    return {text: names[text] for text in texts}
