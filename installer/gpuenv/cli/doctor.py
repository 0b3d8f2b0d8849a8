import argparse
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from gpuenv.account_names import without_user
from gpuenv.cli.choosing import aimed, chosen, flags_naming_it, not_an_environment
from gpuenv.cli.common import add_env, add_json, print_json
from gpuenv.cli.complaints import add_complaint, complaint_of
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.doctor import logs
from gpuenv.doctor.examination import examined
from gpuenv.doctor.loading.diagnosis import Diagnosis, load
from gpuenv.doctor.logs import Explanation
from gpuenv.environment.prefix import read_prefix
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import System
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.model.problem import Problem, has_errors
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.wording import counted, some_of
from gpuenv.workflows.gathering import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    add_json(parser)
    add_complaint(parser)


def run(options: argparse.Namespace) -> int:
    complaint, (path, flags) = complaint_of(options), _subject(options)
    inspection, problems = diagnose(path, System())
    with showing_progress() as progress:
        diagnosis = load(inspection, problems, complaint, progress)
    findings = aimed_findings(diagnosis.findings, flags)
    explanation = None if diagnosis.log is None else logs.explain(diagnosis.log, findings, inspection)
    if explanation:
        findings.sort(key=lambda finding: finding not in explanation.findings)
    if options.json:
        print_json(doctor_json(inspection, findings, explanation) | loading_json(diagnosis))
        return int(has_errors(findings))
    if complaint.log is not None and explanation:
        show(explanation.note)
    print_findings(findings, sys.stdout)
    show(f"{_last_line(inspection, findings)} {what_was_loaded(diagnosis) if inspection.prefix.python else ''}".strip())
    return int(has_errors(findings))


def loading_json(diagnosis: Diagnosis) -> dict[str, object]:
    """`loaded` is null where nothing was tried."""
    loaded = sorted(probe.package for probe in diagnosis.loaded) if diagnosis.was_loaded else None
    status = diagnosis.command.status if diagnosis.command else None
    return {"loaded": loaded, "not_loaded": diagnosis.not_loaded, "command_status": status}


def what_was_loaded(diagnosis: Diagnosis) -> str:
    """Sentences for the last line, so that no all-clear covers what was not tried."""
    said = ["Nothing was loaded: only files were read."]
    if diagnosis.was_loaded:
        said = [f"Loaded {some_of(sorted(probe.package for probe in diagnosis.loaded), most=9) or 'no package'}."]
    if diagnosis.not_loaded:
        said.append(f"Not loaded: {'; '.join(f'{name} {why}' for name, why in diagnosis.not_loaded.items())}.")
    if diagnosis.command and not diagnosis.command.status:
        said.append("Your command succeeded.")
    return " ".join(said)


def _subject(options: argparse.Namespace) -> tuple[Path, list[str]]:
    """With nothing else at hand, an active conda base. `fix` changes that only when it is named."""
    path, flags = chosen(options), flags_naming_it(options)
    if read_prefix(path).kind or (path / OWN_FOLDER / "pending").is_dir():
        return path, flags
    if flags:
        raise not_an_environment(path, options)
    base = os.environ.get("CONDA_PREFIX")
    return (Path(base).resolve(), ["--env", base]) if base else (path, [])


def aimed_findings(findings: Sequence[Problem], flags: Sequence[str]) -> list[Problem]:
    """Their remedies name the environment as the user did."""
    return [replace(finding, remedy=aimed(finding.remedy, flags)) for finding in findings]


def doctor_json(
    inspection: Inspection, findings: Sequence[Problem], explanation: Explanation | None
) -> dict[str, object]:
    checked, unjudged = examined(inspection)
    listed = [finding_json(finding) for finding in findings]
    content: dict[str, object] = {
        "ok": not has_errors(findings),
        "backend": inspection.backend,
        "archs": inspection.targets,
        "torch": inspection.installed.version if inspection.installed else None,
        "python": inspection.prefix.python,
        "interpreter": private(str(inspection.prefix.interpreter)) if inspection.prefix.python else None,
        "examined": checked,
        "not_judged": unjudged,
        "findings": listed,
    }
    if explanation:
        for entry, finding in zip(listed, findings, strict=True):
            entry["explains_error"] = finding in explanation.findings
        content["error_log"] = {
            "messages": explanation.messages,
            "explained": bool(explanation.findings),
            "note": explanation.note,
        }
    return content


def _last_line(inspection: Inspection, findings: Sequence[Problem]) -> str:
    prefix, (checked, unjudged) = inspection.prefix, examined(inspection)
    if not prefix.python:
        return f"{tally(findings)} in this machine (there is no environment at {prefix.path})."
    line = (
        f"{tally(findings)} in {prefix.path}. Examined {prefix.interpreter}: "
        f"{some_of(checked, most=9) or 'no GPU package'}."
    )
    return f"{line} Not judged: {'; '.join(unjudged)}." if unjudged else line


def tally(findings: Sequence[Problem]) -> str:
    counts = {severity: sum(finding.severity == severity for finding in findings) for severity in ("error", "warning")}
    return " and ".join(counted(n, severity) for severity, n in counts.items() if n) or "No errors or warnings"


def private(text: str) -> str:
    """Fit to paste in a bug report."""
    text = without_user(without_credentials(text), os.environ)
    for name in filter(None, (PLATFORM.host_name(), PLATFORM.host_name().partition(".")[0])):
        text = re.sub(rf"(?<=[/@\\]){re.escape(name)}(?![^\W_])", "$HOSTNAME", text)
    return text


def finding_json(finding: Problem) -> dict[str, object]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "summary": private(finding.summary),
        "evidence": list(map(private, finding.evidence)),
        "remedy": private(finding.remedy),
        "fixable": finding.repair is not None,
    }


def print_findings(findings: Sequence[Problem], stream: TextIO) -> None:
    for finding in findings:
        body = "\n".join([*(f"- {line}" for line in finding.evidence), finding.remedy])
        show(
            without_credentials(
                f"{finding.severity}: {finding.summary} [{finding.id}]\n{textwrap.indent(body, '  ')}\n"
            ),
            stream,
        )
