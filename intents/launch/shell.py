"""A job's environment as lines for a POSIX shell."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from intents.launch.environment import ADVICE, Environment, Setting


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def advice(variables: Mapping[str, str]) -> str:
    """Comments. They go last, since an `eval` without quotes joins all the lines."""
    lines = [f"Not set: {ADVICE}.", *exports(variables).splitlines()] if variables else []
    return "".join(f"# {line}\n" for line in lines)


def script(environment: Environment, host: str = "") -> str:
    """For a shell whose variables are not known yet. It keeps them, and warns of a contradiction itself."""
    theirs = {each.name: each for each in environment.settings if not each.name.startswith("WEFT_")}
    own = {name: value for name, value in environment.variables({}, host).items() if name not in theirs}
    notes = (f"printf 'weft: %s\\n' {shlex.quote(note)} >&2\n" for note in environment.notes)
    return "".join((exports(own), *map(_default, theirs.values()), *notes, advice(environment.advised())))


def _default(setting: Setting) -> str:
    name, value, because, synonyms = setting
    lines = f'[ "${{{name}+set}}" ] || {name}={shlex.quote(value)}; export {name}\n'
    if because:
        agreeing = "|".join(map(_in_any_case, (value, *synonyms)))
        words = f"{name} \"'${name}'\" {shlex.quote(setting.need)}"
        lines += (
            f"case ${name} in {agreeing}) ;; *) printf 'weft: %s stays %s, but %s\\n' {words} >&2 ;; esac\n"
        )
    return lines


def _in_any_case(word: str) -> str:
    return "".join(
        f"[{each.lower()}{each.upper()}]" if each.isalpha() else shlex.quote(each) for each in word
    )
