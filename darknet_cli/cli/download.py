"""`darknet download`."""

from pathlib import Path

import click

from darknet_cli.cli.common import FILE


@click.command()
@click.argument("name", required=False)
@click.option("-out", type=FILE, default=".", help="The folder to save in.")
@click.option("-mirror", metavar="URL", help="Fetch URL/NAME in place of the publisher's copy.")
def download(name: str | None, out: Path, mirror: str | None) -> None:
    """Fetch published weights or a backbone.

    Without NAME, list them. An interrupted download goes on where it stopped.
    """
    from darknet_cli.tasks import download as task

    if name is not None:
        click.echo(task.download(name, out, mirror))
        return
    for file, published in task.PUBLISHED.items():
        click.echo(f"{file:<22}{'backbone for' if published.layers else 'trained on COCO,'} cfg/{published.model}.cfg")
