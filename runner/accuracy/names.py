"""Matches the names in the truth with the input's files, and with the labels of a model's classes."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runner.accuracy.scorer import Scorer, examples
from runner.errors import counted
from runner.frames.sources.listing import InputFile
from runner.stages.core.base import Stage
from runner.stages.core.labels import LabellingStage

_WHOLE_NUMBER = re.compile(r"\+?0*([0-9]+?)(\.0+)?")
_WITH_WORDNET_ID = re.compile(r"(n[0-9]{8})[ :,_-]+(.+)")


def paired_files(scorer: Scorer, names: Sequence[str], files: Sequence[InputFile]) -> dict[str, int]:
    """Returns, for each source that has truth, the position of its name in `names`. Raises InputError.

    A name may have fewer folders than the file's path, or lack its extension. It may also have more folders than the
    file's source, as a path from another machine does.
    """
    by_name, by_ending = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for at, name in enumerate(names):
        whole, *endings = _endings(name)
        by_name[whole].append(at)
        for ending in endings:
            by_ending[ending].append(at)

    def candidates(file: InputFile) -> Iterator[list[int] | None]:
        endings = _endings(file.path)
        yield from map(by_name.get, endings)
        yield from (by_name.get(os.path.splitext(ending)[0]) for ending in endings)
        yield from map(by_ending.get, endings[: len(endings) - file.source.count("/")])

    sources: dict[int, str] = {}
    without_truth = []
    for file in files:
        if not (found := next(filter(None, candidates(file)), None)):
            without_truth.append(file.source)
        elif found[1:]:
            raise scorer.broken(
                f"{scorer.keys.title} has several entries for {file.source}: {examples(names[at] for at in found)}"
            )
        elif sources.setdefault(found[0], file.source) != file.source:
            both = f"both {sources[found[0]]} and {file.source}"
            raise scorer.broken(f"'{names[found[0]]}' in {scorer.keys.title} fits {both}; write more of its path")
    scorer.check_pairing(len(sources), without_truth, [name for at, name in enumerate(names) if at not in sources])
    return {source: at for at, source in sources.items()}


def _endings(path: str) -> list[str]:
    """Returns the path, and then the path without one more of its leading folders each time."""
    parts = [
        part for part in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if part not in ("", ".", "..")
    ]
    return ["/".join(parts[at:]) for at in range(len(parts))] or [""]


class TruthClasses:
    """The classes that the truth has, and which of them each label in the output means."""

    def __init__(self, scorer: Scorer, names: Iterable[str], maker: Stage | None) -> None:
        """Raises InputError if the model's labels are known, and none of them is one of the classes."""
        self.names = list(dict.fromkeys(names))
        self._title = scorer.keys.title
        self._exact = {name: at for at, name in enumerate(self.names)}
        self._words = [name for name in self.names if not _WHOLE_NUMBER.fullmatch(name)]
        known = _known_labels(maker)
        # ImageNet has both "Cardigan" and "cardigan", so a class that has its exact label takes no other.
        spelt_alike, taken = defaultdict[str, list[int]](list), set(known or ())
        for at, name in enumerate(self.names):
            for spelling in _spellings(name) if name not in taken else ():
                spelt_alike[spelling].append(at)
        self._by_spelling = {spelling: found[0] for spelling, found in spelt_alike.items() if not found[1:]}
        self._found: dict[tuple[str, str], int | None] = {}
        self._has_matching_labels = False
        if known:
            reached = {self.find({"index": index, "label": label}) for index, label in enumerate(known)}
            if not reached - {None}:
                raise scorer.broken(self.mismatch(known))
            self._has_matching_labels = True
            if others := [name for at, name in enumerate(self.names) if at not in reached]:
                scorer.notes.append(
                    f"the model lacks {counted(len(others), 'label')} of {self._title} ({examples(others)}), "
                    "which it therefore always gets wrong"
                )
        elif isinstance(maker, LabellingStage) and self._words:
            raise scorer.broken(
                f"{self._title} names its classes ({examples(self._words)}), and the model only numbers them; "
                f"give {maker.label} its 'labels'"
            )

    def position(self, name: str) -> int:
        return self._exact[name]

    def find(self, item: dict[str, Any]) -> int | None:
        """Returns the position of the class that a box or an entry of `top` has, or None if the truth lacks it."""
        label, index = key = label_of(item), str(item.get("index"))
        if key not in self._found:
            name = label if self._words or _WHOLE_NUMBER.fullmatch(label) else index
            alike = (self._by_spelling[each] for each in _spellings(name) if each in self._by_spelling)
            self._found[key] = self._exact.get(name, next(alike, None))
        return self._found[key]

    def mismatch(self, labels: Iterable[str]) -> str:
        """Returns the message for an output none of whose labels is a class."""
        if self._has_matching_labels:
            return (
                f"the model has labels of {self._title} ({examples(self.names)}), but gave only others "
                f"({examples(labels)}); check that to_tensor has the scaling and the channel order that the model was "
                "trained with, and that its labels are in the model's order"
            )
        if 0 < len(self._words) < len(self.names) / 2:
            return f"{self._title} numbers its classes, but also has {examples(map(repr, self._words))}"
        return f"no label of the output ({examples(labels)}) is one of those in {self._title} ({examples(self.names)})"


def first_spellings(labels: Iterable[str], maker: Stage | None) -> dict[str, str]:
    """Maps each label to the first that is spelt like it, if the model's labels show that they are one class."""
    known = Counter(_spellings(label)[0] for label in set(_known_labels(maker) or ()))
    firsts: dict[str, str] = {}
    return {
        label: firsts.setdefault(spelling, label) if known[spelling := _spellings(label)[0]] == 1 else label
        for label in dict.fromkeys(labels)
    }


def _known_labels(maker: Stage | None) -> tuple[str, ...] | None:
    return maker.known_names() if isinstance(maker, LabellingStage) else None


def label_of(item: dict[str, Any]) -> str:
    return str(item.get("label", item.get("index")))


def plain_label(text: str) -> str:
    """Returns a label with a number such as 007, or the 7.0 that a spreadsheet makes of it, as 7."""
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _spellings(label: str) -> list[str]:
    """Returns the forms in which labels are compared. A label such as `n01440764 tench` also has each half."""
    text = plain_label(unicodedata.normalize("NFKC", label).strip()).casefold()
    halves = both.groups() if (both := _WITH_WORDNET_ID.fullmatch(text)) else ()
    return [re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", each) for each in (text, *halves)]
