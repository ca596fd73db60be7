from typing import Annotated

import typer

from ..errors import NetbenchError
from ..features.estimate.options import EstimateOptions
from .output import Output

_HELP = "A sweep or an import: its file or its --name. Default: the latest sweep."
RunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help=_HELP)]


def estimate(options: EstimateOptions, output: Output, reference: RunArgument = None) -> int:
    """Estimate a model's communication time per step or token on each measured link.

    Examples:
      netbench estimate --params 7B --parallel ddp --step 0.8s --expect 10G,200G
      netbench estimate --model config.json --parallel tp --dtype bf16
    """
    import msgspec

    from ..features.estimate import command, view
    from ..report.terminal.render import show
    from . import exports
    from .streams import console

    result = command.run(reference, options)
    show(view.report(result), console(stderr=output.json))
    if output.json:
        exports.write(msgspec.json.encode(result).decode() + "\n", None, "json")
    is_complete = result.estimates and (result.answer or not options.expect)
    return 0 if is_complete else NetbenchError.exit_status
