"""The plan for `gpuenv fix`: the smallest one that carries out a Repair."""

from gpuenv.facts.situation import Situation
from gpuenv.model.problem import Repair
from gpuenv.model.vendors import BackendName
from gpuenv.plan.asks import Learnt
from gpuenv.plan.model import Plan
from gpuenv.plan.options import rank_options
from gpuenv.plan.planner import make_plan, settle
from gpuenv.plan.repairs import as_repair, plan_of_packages_alone, repairing
from gpuenv.plan.workloads import plan_option


def make_repair_plan(situation: Situation, backend: BackendName, repair: Repair) -> Plan:
    """With no network. A repair of GPU packages has yet to be resolved."""
    situation = repairing(situation, backend, repair)
    if repair.packages:
        return plan_option(rank_options(settle(situation), Learnt())[0], Learnt())
    plan = make_plan(situation) if repair.touches_activation else plan_of_packages_alone(situation, backend)
    return as_repair(plan, situation)
