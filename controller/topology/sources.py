"""The further files that a topology names, such as Slurm's includes and an overlay's imports.

Only a local file may name others. A client sends a controller all of them in one bundle, and the controller
looks no further than that.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from intents.errors import InputError
from intents.text import STANDARD_INPUT, read_text

MAX_READS = 1000
MAX_CHARACTERS = 1 << 28
_BUNDLE = '{"weft_bundle": '


class Source(NamedTuple):
    file: str
    text: str


class Sources:
    """`file` is the local file that `text` came from. Without one, nothing is read from the disk."""

    def __init__(self, text: str, file: str) -> None:
        self._on_disk = bool(file)
        self._texts: dict[str, str] = {}
        self._reads = self._characters = 0
        self.main = Source(file, text)
        if text.startswith(_BUNDLE):
            self._unpack(text)

    def read(self, path: str, named_in: str) -> Source:
        """A relative path starts from the folder of the file that names it."""
        file = path if path == STANDARD_INPUT else str(Path(named_in).parent / path)
        if file not in self._texts:
            if not self._on_disk:
                raise InputError(
                    f"{path} was not sent, and a controller opens no file for a client; "
                    "use `weft topology apply`, which sends every file"
                )
            try:
                self._texts[file] = read_text(file)
            except InputError as error:
                raise InputError(str(error)) from None
        self._reads += 1
        self._characters += len(self._texts[file])
        if self._reads > MAX_READS or self._characters > MAX_CHARACTERS:
            raise InputError(
                f"a topology may take in {MAX_READS:,} files, of {MAX_CHARACTERS >> 20} MB in all"
            )
        return Source(file, self._texts[file])

    def bundled(self) -> str:
        """One text that reads the same anywhere as everything read so far did here."""
        if not self._texts:
            return self.main.text
        return json.dumps({"weft_bundle": [self.main, *self._texts.items()]}, ensure_ascii=False)

    def _unpack(self, text: str) -> None:
        try:
            main, *others = (Source(*pair) for pair in json.loads(text)["weft_bundle"])
            if not all(isinstance(part, str) for source in (main, *others) for part in source):
                raise TypeError
        except (ValueError, TypeError, RecursionError):
            raise InputError("is not a whole bundle of topology files") from None
        self.main, self._texts, self._on_disk = main, dict(others), False
