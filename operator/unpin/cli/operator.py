import click


@click.command()
def operator() -> None:
    """Run the operator."""
