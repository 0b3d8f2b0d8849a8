import argparse
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from gpuenv.cli.common import add_env, add_json, print_json
from gpuenv.doctor import logs
from gpuenv.environment.prefix import chosen_path, read_prefix
from gpuenv.errors import Refusal
from gpuenv.host.system import System
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.model.problem import Problem, has_errors
from gpuenv.privacy import without_credentials, without_user
from gpuenv.textfiles import read_user_text
from gpuenv.wording import counted
from gpuenv.workflows.gathering import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--error", metavar="FILE", help="a log to explain; - reads standard input")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path = chosen_path(options.env, os.environ)
    prefix = read_prefix(path)
    if options.env and not prefix.kind and not (path / OWN_FOLDER / "pending").is_dir():
        raise Refusal(f"{path} is not an environment", "Name a venv or a conda environment with --env.")
    log = None
    if options.error is not None:
        log = read_user_text(Path("/dev/stdin" if options.error == "-" else options.error), logs.LIMIT_MB)
    inspection, findings = diagnose(path, System())
    explanation = None if log is None else logs.explain(log, findings, inspection.recipes)
    explaining = explanation.findings if explanation else ()
    findings.sort(key=lambda finding: finding not in explaining)
    if options.json:
        listed = [finding_json(f) | ({"explains_error": f in explaining} if explanation else {}) for f in findings]
        about_log = (
            {"error_log": {"messages": explanation.messages, "explained": bool(explaining), "note": explanation.note}}
            if explanation
            else {}
        )
        build = inspection.installed.version if inspection.installed else None
        facts = {"backend": inspection.backend, "archs": inspection.targets, "torch": build, "python": prefix.python}
        print_json({"ok": not has_errors(findings), **facts, "findings": listed, **about_log})
    else:
        if explanation:
            print(explanation.note)
        print_findings(findings, sys.stdout)
        where = path if prefix.kind else f"this machine (there is no environment at {path})"
        print(f"{tally(findings)} in {where}.")
    return int(has_errors(findings))


def tally(findings: Sequence[Problem]) -> str:
    counts = {severity: sum(finding.severity == severity for finding in findings) for severity in ("error", "warning")}
    return " and ".join(counted(n, severity) for severity, n in counts.items() if n) or "No errors or warnings"


def _private(text: str) -> str:
    """Fit to paste in a bug report."""
    text = without_user(without_credentials(text), os.environ)
    for name in filter(None, (os.uname().nodename, os.uname().nodename.partition(".")[0])):
        text = re.sub(rf"(?<=[/@]){re.escape(name)}(?![^\W_])", "$HOSTNAME", text)
    return text


def finding_json(finding: Problem) -> dict[str, object]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "summary": _private(finding.summary),
        "evidence": list(map(_private, finding.evidence)),
        "remedy": _private(finding.remedy),
        "fixable": finding.repair is not None,
    }


def print_findings(findings: Sequence[Problem], stream: TextIO) -> None:
    for finding in findings:
        body = "\n".join([*(f"- {line}" for line in finding.evidence), finding.remedy])
        print(
            without_credentials(
                f"{finding.severity}: {finding.summary} [{finding.id}]\n{textwrap.indent(body, '  ')}\n"
            ),
            file=stream,
        )
