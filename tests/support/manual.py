"""Finds the examples in the manual and in the commands' help."""

import inspect
import re
import shlex
from functools import cache
from itertools import dropwhile, groupby
from pathlib import Path

import click

from controller.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "mininet_labs/exercises/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_BEFORE_A_COMMAND = re.compile(r"sudo|do|then|until|while|if|\{|\w+=.*")


def blocks(page, *languages):
    return [text for language, text in _FENCED.findall((ROOT / page).read_text()) if language in languages]


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())


def shell_examples(page):
    """The arguments of each `weft` command in a page's shell blocks, in order."""
    typed = [line[2:] for text in blocks(page, "console") for line in text.splitlines() if line[:2] == "$ "]
    return weft_commands("\n".join([*blocks(page, "sh"), *typed]))


def help_examples(command):
    return weft_commands("\n".join(re.findall(r"^  +(\S.*)", inspect.cleandoc(command.help), re.MULTILINE)))


def weft_commands(script):
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        if "weft" not in line:
            continue
        lexer = shlex.shlex(re.sub(r"\$\(\(.*?\)\)", "1", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, part in groupby(lexer, lambda word: not word.strip("();<>|&")):
            words = list(dropwhile(_BEFORE_A_COMMAND.fullmatch, part))
            if words and Path(words[0]).name == "weft":
                found.append(words[1:])
    return found


@cache
def subcommands(command):
    names = command.list_commands(click.Context(command)) if isinstance(command, click.Group) else ()
    return {name: command.get_command(click.Context(command), name) for name in names}


def every_command(command=main, path=()):
    yield path, command
    for name, each in subcommands(command).items():
        yield from every_command(each, (*path, name))


def resolve(words):
    """The command that the words name, and its own arguments."""
    command = main
    while words and words[0] in (known := subcommands(command)):
        command, words = known[words[0]], words[1:]
    return command, words
