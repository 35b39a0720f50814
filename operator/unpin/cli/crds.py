"""`unpin crds`."""

from pathlib import Path

import click

DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option(
    "--write", type=DIRECTORY, metavar="DIR", help="Write them to DIR, with a kustomization and policies."
)
@click.option("--check", type=DIRECTORY, metavar="DIR", help="Fail if DIR differs from what --write writes.")
def crds(write: Path | None, check: Path | None) -> None:
    """Print the CustomResourceDefinitions."""
    from unpin.api.crds import render

    if write and check:
        raise click.UsageError("give either --write or --check")
    try:
        if write:
            for name, text in _files().items():
                (write / name).parent.mkdir(parents=True, exist_ok=True)
                (write / name).write_text(text)
        elif check:
            _check(check, _files())
        else:
            click.echo(render.stream(), nl=False)
    except OSError as error:
        raise click.ClickException(str(error)) from error


def _files() -> dict[str, str]:
    from unpin.api.crds import render
    from unpin.kube import pod_fields

    return render.files(pod_fields.of_the_library())


def _check(directory: Path, wanted: dict[str, str]) -> None:
    paths = (*directory.glob("*.yaml"), *directory.glob("policies/*.yaml"))
    found = {str(path.relative_to(directory)): path.read_text(errors="replace") for path in paths}
    if stale := [name for name, text in wanted.items() if found.get(name) != text]:
        raise click.ClickException(f"out of date: {', '.join(stale)}. Run: unpin crds --write {directory}")
    if extra := sorted(found.keys() - wanted.keys()):
        raise click.ClickException(f"not generated from the models: {', '.join(extra)}")
