import argparse
from collections.abc import Iterator

from gpuenv.catalog.loader import load_recipes
from gpuenv.cli.choosing import not_an_environment
from gpuenv.cli.common import add_env, add_json, path_to_read, print_json
from gpuenv.cli.terminal import show
from gpuenv.environment.facts import read_environment
from gpuenv.environment.prefix import read_prefix
from gpuenv.host.detect import platform_of
from gpuenv.host.system import System
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.privacy import without_credentials
from gpuenv.wording import some_of
from gpuenv.workflows.explaining import Explanation, Requirer, explain

_MOST_REQUIRERS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("package", metavar="PACKAGE", help="an installed package")
    add_env(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path = path_to_read(options)
    if not read_prefix(path).kind:
        raise not_an_environment(path, options)
    found = explain(
        parse_requirement(options.package).name, read_environment(path), load_recipes().on(platform_of(System()))
    )
    if options.json:
        print_json(_as_json(found))
    else:
        show(without_credentials("\n".join(_lines(found, in_full=options.verbose))))
    return 0


def _as_json(found: Explanation) -> dict[str, object]:
    return {
        "ok": True,
        "name": found.name,
        "version": found.version,
        "source": without_credentials(found.source),
        "requested": [{"requirement": str(asked), "origin": asked.provenance} for asked in found.requested],
        "required_by": [requirer._asdict() for requirer in found.required_by],
        "reasons": found.reasons,
    }


def _lines(found: Explanation, in_full: bool) -> Iterator[str]:
    yield f"{found.name} {found.version}: {found.source}"
    yield "Who needs it"
    yield from (f"  {asked}: {_asked(asked.provenance)}" for asked in found.requested)
    shown = found.required_by if in_full else found.required_by[:_MOST_REQUIRERS]
    yield from (f"  {_in_words(requirer)}" for requirer in shown)
    if rest := [requirer.name for requirer in found.required_by[len(shown) :]]:
        yield f"  also {some_of(rest)} (-v lists them)"
    if not found.requested and not found.required_by:
        yield "  nothing: no installed package requires it, and gpuenv was not asked for it"
    yield "Why this release"
    yield from (f"  {reason}" for reason in found.reasons)


def _in_words(requirer: Requirer) -> str:
    chain = [f"needed by {name}" for name in requirer.through]
    chain += [_asked(requirer.origin)] if requirer.origin else []
    said = f"{requirer.name} {requirer.version} requires {requirer.requirement}"
    return f"{said} ({', '.join(chain)})" if chain else said


def _asked(origin: str) -> str:
    """gpuenv's own origins are sentences already."""
    return origin if origin.startswith("gpuenv") else f"asked for by {origin}"
