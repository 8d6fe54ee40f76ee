"""Prints options.md from the command line's own parser: python docs/make_options.py"""

import argparse

from shardwright.pipeline.arguments import parsers
from shardwright.recipe.option_table import RECIPE_OPTIONS

START = """# Options

`docs/make_options.py` writes this page from the parser, so it says what `--help` says.
In Python, an option is a keyword with underscores: `--max-rejected 5%` is `max_rejected="5%"`.
"""


def page():
    commands = parsers()[1]
    lines = [START]
    for name, command in commands.items():
        actions = [one for one in command._actions if not one.dest.startswith("help")]
        lines += [f"## {name}", "", sentence(command.description), ""]
        if name != "convert" and (
            shared := [a for a in actions if a.dest in RECIPE_OPTIONS and is_shared(a, commands)]
        ):
            actions = [one for one in actions if one not in shared]
            listed = ", ".join(f"`{one.option_strings[0]}`" for one in shared)
            lines += [f"For a source, it also takes these options of `convert`: {listed}.", ""]
        lines += ["| argument | meaning |", "| --- | --- |", *map(row, actions), ""]
    return "\n".join(lines)


def is_shared(action: argparse.Action, commands):
    return any(action.help == one.help for one in commands["convert"]._actions)


def row(action):
    written = " ".join(filter(None, [", ".join(action.option_strings), action.metavar]))
    cells = (f"`{written}`", sentence(action.help.replace("%%", "%")))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def sentence(text):
    starts_with_a_value = text.startswith(("short:", "fast ", "identical ", "coco,"))
    return (text if starts_with_a_value else text[0].upper() + text[1:]) + "."


if __name__ == "__main__":
    print(page(), end="")
