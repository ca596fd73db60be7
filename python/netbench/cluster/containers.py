"""Builds the shell scripts that lead from a host's shell to a shell in a container.

They need no Python on the host. They report what they find as facts, which `describe` reads.
"""

import secrets
from collections.abc import Mapping

from ..model.containers import Container
from ..options.shared import HostOptions
from . import container_session, engines, host_resources
from .script import fact

HOST_FACTS = f"""
    {host_resources.REPORT_FACTS}
    {fact("name", "$name")}
    {fact("engine", "$engine")}
"""


def enter(options: HostOptions) -> str:
    """Returns a script that starts `sh`, or else the agent, in `--container` or `--image`."""
    tag = secrets.token_hex(4)
    python, needs_shell = options.python, bool(options.shell_init)
    if options.image:
        # The PID keeps the names apart if one host was given twice.
        return f"""
            {engines.find_image(options.image, options.sudo)}
            name=netbench-{tag}-$$
            {fact("image", "$(ask image inspect -f '{{.Id}}' $image) $image")}
            {HOST_FACTS}
            {container_session.in_temporary(tag, python, needs_shell)}"""
    assert options.container
    return f"""
        {engines.find_container(options.container, options.sudo)}
        set -- $(ask inspect --type container -f '{{{{.Image}}}} {{{{.Config.Image}}}}' $name)
        image=$1
        {fact("image", "$*")}
        {HOST_FACTS}
        {container_session.in_running(options.container_user, tag, python, needs_shell)}"""


def describe(facts: Mapping[str, str], identity: str, temporary: bool, sudo: bool) -> Container:
    """Returns the container that the facts describe. `identity` is that of the agent inside it."""
    image_id, _, image = facts["image"].partition(" ")
    return Container(
        engine=facts["engine"],
        name=facts["name"],
        image=image,
        image_id=image_id.removeprefix("sha256:"),
        temporary=temporary,
        needs_sudo=sudo,
        host_network=host_resources.shares_network(facts, identity),
        outer=host_resources.describe(facts),
    )
