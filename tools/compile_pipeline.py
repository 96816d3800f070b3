"""Compiles p4/weft.p4 into p4/compiled/. Run it after any change under p4/; it needs p4c-bm2-ss."""

from __future__ import annotations

import sys

from controller.devices.bmv2.compiling import COMPILED, SOURCE, STAMP, compile_program, stamp
from intents.errors import WeftError


def main() -> None:
    try:
        compile_program(SOURCE, COMPILED.parent)
    except WeftError as error:
        sys.exit(str(error))
    STAMP.write_text(stamp(), "utf-8")


if __name__ == "__main__":
    main()
