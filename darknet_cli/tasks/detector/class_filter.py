"""`-classes`: from the names or ids that a user gives to class ids."""

from collections.abc import Sequence

from darknet_cli.errors import DarknetError


def shown_classes(names: Sequence[str], wanted: str | None) -> list[int] | None:
    """The ids in a list such as "person,car,16". Without one, all but Darknet's hidden `dont_show` names."""
    if wanted is None:
        shown = [number for number, name in enumerate(names) if not name.startswith("dont_show")]
        return shown if len(shown) < len(names) else None
    return [number for word in class_words(names, wanted) for number in class_ids(names, word)]


def class_words(names: Sequence[str], text: str) -> list[str]:
    """The entries of a list with commas. A single name may hold commas itself."""
    return [text] if text in names else [word.strip() for word in text.split(",") if word.strip()]


def class_ids(names: Sequence[str], word: str | int) -> list[int]:
    """A number is an id. Text is a name if it can be, which several classes may share, and else an id."""
    if word in names:
        return [number for number, name in enumerate(names) if name == word]
    word = str(word)
    if word.isdecimal() and int(word) < len(names):
        return [int(word)]
    from difflib import get_close_matches

    advice = "".join(f" Did you mean '{name}'?" for name in get_close_matches(word, names, n=1))
    raise DarknetError(f"'{word}' is neither a class name nor an id from 0 to {len(names) - 1}.{advice}")
