"""The result of `setup`, as `--json` prints it."""

from typing import Any

import msgspec

from .command import Result
from .plan import Assignment


def as_json(result: Result) -> dict[str, Any]:
    plan = result.plan
    rails = plan.cabling.rails if plan else []
    return {
        "changed": result.has_changed,
        "cabling": plan.cabling.shape if plan else None,
        "rails": [{nic.host.name: nic.name for nic in rail} for rail in rails],
        "interfaces": list(map(_interface, plan.assignments if plan else [])),
        "remarks": msgspec.to_builtins(plan.remarks if plan else []),
        "removed": {
            host: [record.interface for record in records]
            for host, records in result.removed.items()
        },
    }


def _interface(assignment: Assignment) -> dict[str, Any]:
    return {
        "host": assignment.nic.host.name,
        "interface": assignment.nic.name,
        "address": str(assignment.address),
        "mtu": assignment.mtu.mtu,
        "mtu_to_try": assignment.mtu.trial,
        "manager": assignment.record.settings.manager if assignment.record else None,
        "steps": assignment.steps,
    }
