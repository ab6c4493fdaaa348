"""`darknet download`."""

from pathlib import Path

import click

from darknet_cli.cli.common import FILE


@click.command()
@click.argument("name", required=False)
@click.option("-out", type=FILE, default=".", help="The folder to save in.")
@click.option("-mirror", metavar="URL", help="Fetch URL/NAME in place of the publisher's copy, or use URL as the hub.")
def download(name: str | None, out: Path, mirror: str | None) -> None:
    """Fetch published weights, a backbone, or a ResNet from the Hugging Face hub.

    Without NAME, list them. An interrupted download goes on where it stopped.
    """
    from darknet_cli.tasks import download as task
    from darknet_cli.tasks.hub import EXAMPLES

    if name is not None:
        click.echo("\n".join(map(str, task.download(name, out, mirror))))
        return
    for file, published in task.PUBLISHED.items():
        kind = "backbone for" if published.layers else f"trained on {published.trained_on},"
        click.echo(f"{file:<23}{kind} cfg/{published.model}.cfg")
    for model in EXAMPLES:
        click.echo(f"{model:<23}trained on ImageNet, from the Hugging Face hub, with its own cfg")
