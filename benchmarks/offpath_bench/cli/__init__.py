"""The `offpath` command. Torch and pandas are imported only where they are needed, to start quickly."""

import typer

from offpath_bench.cli import data, judging, matrices, policies, tools


def _group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _group("Reinforcement learning from data that another policy collected.")
for command in (
    matrices.run,
    matrices.plan,
    matrices.report,
    policies.train,
    judging.evaluate,
    judging.select,
    policies.export,
):
    app.command()(command)
app.command("list")(tools.list_names)
app.command()(tools.speed)
app.command()(tools.expert)

data_app = _group("Look into, convert or make a dataset.")
data_app.command()(data.inspect)
data_app.command("import")(data.import_source)
data_app.command()(data.make)
app.add_typer(data_app, name="data")
