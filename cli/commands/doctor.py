"""`sampletables doctor`."""

import click

from sampletables.cli.output import echo
from sampletables.gpu.devices import parse_device
from sampletables.gpu.findings import examine


@click.command("doctor")
@click.option("--device", default="cuda", show_default=True, help="The GPU to run the checks on, as cuda:N.")
def command(device: str) -> None:
    """Show what is installed and what is missing, and check the GPU if there is one.

    The exit status is 1 if something that is needed is absent, or something that is there does not work.
    """
    try:
        parse_device(device)
    except ValueError:
        raise click.BadParameter("give cuda or cuda:N", param_hint="--device") from None
    failed = False
    for subject, status, detail in examine(device):
        echo(f"{subject:22} {status:8} {detail}")
        failed |= status == "failed"
    if failed:
        raise SystemExit(1)
