import argparse

import shtab

from gpuenv.cli.parser import COMMANDS, build_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(options: argparse.Namespace) -> int:
    if options.shell == "zsh":  # The script registers itself with compdef, which a bare zsh has not loaded.
        print("(( $+functions[compdef] )) || { autoload -U compinit && compinit; }")
    print(shtab.complete(build_parser(COMMANDS), options.shell))
    return 0
