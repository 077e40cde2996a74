"""No error message may start with "it" or "its", since the reader cannot tell what is meant."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
FOLDERS = ("core", "simulate", "cuda", "data", "validate", "apps")
SUFFIXES = (".h", ".cpp", ".cuh", ".cu", ".py")

#: A pronoun at the start of a string, or after a leading place such as "{}:{}: " or "rank {}: ".
PRONOUN_FIRST = re.compile(r'(?<!")"(?:[^"\n;,]*\}[^" \n]*: )?its? [a-z{][^"\n]*')
#: Where one string literal continues in the next.
CONTINUATION = re.compile(r'"\s*\n\s*f?"')


def messages_starting_with_a_pronoun(source):
    code = re.sub(r"^\s*(//|#).*", "", source, flags=re.MULTILINE)
    return PRONOUN_FIRST.findall(CONTINUATION.sub("", code))


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ('refuse("it is empty");', 1),
        ('refuse("{}:{}: its type is {}", path, line, type);', 1),
        ('InputError(\n    f"rank {rank}: "\n    "it has no rows"\n)', 1),
        ('refuse("the file is empty; fill "\n       "it with rows");', 0),
        ('// Not "it is empty".', 0),
    ],
)
def test_the_search_finds_only_leading_pronouns(source, count):
    assert len(messages_starting_with_a_pronoun(source)) == count


def test_every_message_names_its_subject():
    sources = [
        path.relative_to(ROOT)
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in SUFFIXES
    ]
    assert sources
    found = [
        f"{path}: {message}"
        for path in sources
        if "tests" not in path.parts  # Tests quote fragments of messages.
        for message in messages_starting_with_a_pronoun((ROOT / path).read_text())
    ]
    assert found == []
