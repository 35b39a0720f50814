"""`unpin crds`."""

from pathlib import Path

import click

DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--write", type=DIRECTORY, metavar="DIR", help="Write them to DIR, with a kustomization.")
@click.option("--check", type=DIRECTORY, metavar="DIR", help="Fail if DIR differs from what --write writes.")
def crds(write: Path | None, check: Path | None) -> None:
    """Print the CustomResourceDefinitions."""
    from unpin.api.crds import render

    if write and check:
        raise click.UsageError("give either --write or --check")
    try:
        if write:
            write.mkdir(parents=True, exist_ok=True)
            for name, text in render.files().items():
                (write / name).write_text(text)
        elif check:
            _check(check, render.files())
        else:
            click.echo(render.stream(), nl=False)
    except OSError as error:
        raise click.ClickException(str(error)) from error


def _check(directory: Path, wanted: dict[str, str]) -> None:
    found = {path.name: path.read_text(errors="replace") for path in directory.glob("*.yaml")}
    if stale := [name for name, text in wanted.items() if found.get(name) != text]:
        raise click.ClickException(f"out of date: {', '.join(stale)}. Run: unpin crds --write {directory}")
    if extra := sorted(found.keys() - wanted.keys()):
        raise click.ClickException(f"not generated from the models: {', '.join(extra)}")
