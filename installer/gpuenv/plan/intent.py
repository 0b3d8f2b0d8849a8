"""Join this run's flags with what the environment remembers."""

from dataclasses import fields, replace

from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model import archs
from gpuenv.model.host import Host, Toolkit
from gpuenv.model.intent import Intent
from gpuenv.model.requested import RequirementSet
from gpuenv.model.vendors import BackendName
from gpuenv.plan.inference import infer_intent
from gpuenv.rules.evidence import BACKEND_VARIABLE, backend_from_gpus, backend_from_variables
from gpuenv.solve.arch_flag import parse_archs


def recall(situation: Situation) -> Situation:
    """The same situation, whose intent is completed from the state. A flag replaces its part."""
    state, flags = situation.environment.state, situation.intent
    if not state:
        return situation
    remembered = _still_standing(state.intent or infer_intent(situation, state), flags)
    if situation.goal.project:  # Its file says it all, also what is no longer wanted.
        remembered, state = replace(remembered, wanted=RequirementSet()), replace(state, intent=None)
    if _backend_asked_for(situation, state.backend) != state.backend:
        remembered = for_another_backend(remembered, remembered)
    kept = {part.name: value for part in fields(Intent) if (value := getattr(remembered, part.name))}
    kept["wanted"] = remembered.wanted.then(_with_bindings(flags.wanted, state.intent))
    return replace(situation, goal=replace(situation.goal, intent=replace(flags, **kept), remembered=remembered))


def _with_bindings(wanted: RequirementSet, stored: Intent | None) -> RequirementSet:
    """A package that is asked for anew keeps the index that it was bound to."""
    return wanted.bound_as_in(stored.wanted) if stored else wanted


def _still_standing(stored: Intent, flags: Intent) -> Intent:
    gone = {part.name for part in fields(Intent) if getattr(flags, part.name) != getattr(Intent(), part.name)}
    gone.add("no_framework")  # It holds for its own run. `add` and `fix` go by what is installed.
    if stored.as_of and stored.as_of.is_named and not (flags.as_of and flags.as_of.is_named):
        gone.discard("as_of")
    if flags.machines:  # They say what the targets and the driver are.
        gone |= {"arch", "driver"}
    if flags.no_framework or any(
        requested.name == FRAMEWORK.name and not requested.added for requested in flags.wanted.requirements
    ):
        gone.add("release")
    if flags.index_url or flags.pypi_only:
        gone |= {"index_url", "pypi_only"}
    parts = {part.name: getattr(stored, part.name) for part in fields(Intent) if part.name not in gone}
    return replace(Intent(**parts), wanted=_requirements_standing(stored.wanted, flags))


def _requirements_standing(stored: RequirementSet, flags: Intent) -> RequirementSet:
    """The framework's flags overrule the earlier pins of its stack, and so does a new pin of it."""
    stored = stored.without_lines_of(flags.wanted.files)
    renamed = {key for requested in flags.wanted.requirements for key in (requested.name, requested.location) if key}
    if flags.release or flags.no_framework or FRAMEWORK.name in renamed:
        renamed.update(FRAMEWORK.family)
    return replace(
        stored, requirements=tuple(w for w in stored.requirements if renamed.isdisjoint((w.name, w.location)))
    )


def _backend_asked_for(situation: Situation, recorded: BackendName) -> BackendName:
    flags = situation.intent
    if flags.backend:
        return flags.backend
    if flags.arch is not None:
        return archs.backend_of(parse_archs(flags.arch, situation.recipes).names[0])
    gpus = [gpu for host in flags.machines for gpu in host.gpus if gpu.usable]
    choice = backend_from_variables(situation.environ, [BACKEND_VARIABLE])
    if not choice and all(gpu.backend != recorded for gpu in gpus):
        choice = backend_from_gpus(gpus)
    return choice.backend if choice else recorded


def for_another_backend(intent: Intent, remembered: Intent) -> Intent:
    """What still makes sense: the release without its build tag, and a mirror only if it was named just now."""
    release = intent.release.partition("+")[0] if intent.release else None
    mirror = None if remembered.index_url else intent.index_url
    return Intent(release=release, index_url=mirror, wanted=intent.wanted, as_of=intent.as_of, project=intent.project)


def storable(intent: Intent) -> Intent:
    """Without what holds for one run alone, and with each kind of machine once."""
    machines = {repr(kind): kind for kind in map(_kind_of, intent.machines)}
    wanted = intent.wanted
    lasting = RequirementSet(
        wanted.requirements,
        tuple(requested for requested in wanted.constraints if not requested.location),
        extra_indexes=tuple(filter(None, (wanted.index, *wanted.extra_indexes))),
        links=wanted.links,
        runtime=wanted.runtime,
        fallback_indexes=wanted.fallback_indexes,
    )
    return replace(intent, machines=tuple(machines.values()), wanted=lasting)


def _kind_of(host: Host) -> Host:
    """What planning reads of a profile."""
    gpus = {repr(gpu): gpu for gpu in (gpu._replace(address=None) for gpu in host.gpus)}
    toolkits = tuple(Toolkit(kit.backend, kit.layout, kit.path) for kit in host.toolkits)
    return host._replace(gpus=tuple(gpus.values()), toolkits=toolkits, compilers=(), kernel="", sources={})
