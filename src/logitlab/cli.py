"""The `logitlab` command. Each subcommand is imported only when it runs, so help comes at once."""

import os
import sys
from argparse import Action, ArgumentError, ArgumentParser
from importlib import import_module
from pathlib import Path
from typing import Any

from logitlab.base.errors import LogitlabError, quoted, run
from logitlab.base.package import VERSION

_NEED_NO_PROJECT = ("init", "manual", "predict", "evaluate", "export", "recalibrate")
_DIALECTS = ("standard", "mysql", "spark", "tsql", "bigquery", "snowflake")
_DEFAULT_MODEL = "default: the project's models/classifier.json"


def main() -> None:
    arguments = vars(_parser().parse_args(sys.argv[1:] or ["--help"]))
    run(lambda: _dispatch(arguments.pop("command"), arguments))


def _dispatch(command: str, arguments: dict[str, Any]) -> int | None:
    """Call `logitlab.commands.NAME.NAME`, from the project's root if it works on a project."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if _is_project(folder)), None)
    if root is None and command not in _NEED_NO_PROJECT:
        raise LogitlabError(
            f"{here} is not in a logitlab project. Change to one, or make one with "
            "`logitlab init DIR`."
        )
    if root and root != here and command != "init":
        arguments = {name: _from_folder(here, value) for name, value in arguments.items()}
        os.chdir(root)
    return getattr(import_module(f"logitlab.commands.{command}"), command)(**arguments)


def _from_folder(folder: Path, value: object) -> object:
    """Return the argument with each of its paths starting from the folder."""
    if isinstance(value, list):
        return [_from_folder(folder, each) for each in value]
    return folder / value if isinstance(value, Path) else value


def _is_project(folder: Path) -> bool:
    return (folder / "dvc.yaml").is_file() and (folder / "src" / "train_gd.py").is_file()


class _Read(Action):
    """Gathers KEY=VALUE options into a mapping. Only `missing` holds several values."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        key, equals, value = values.partition("=")
        if not (key and equals):
            raise ArgumentError(self, f"{quoted(values)} should be KEY=VALUE, such as header=3")
        read = namespace.read or {}
        value = [*read.get(key, []), value] if key.split(".")[0] == "missing" else value or None
        namespace.read = {**read, key: value}


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="logitlab",
        description="Logistic and polynomial regression as a reproducible DVC pipeline.",
        epilog="To begin, read `logitlab manual tutorial`. DVC runs the stages: dvc repro, "
        "dvc exp run, dvc exp show, dvc plots diff.",
    )
    parser.add_argument("--version", action="version", version=f"logitlab {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")

    init = command("init", "make a new project")
    add = init.add_argument
    add("folder", metavar="DIR", type=Path, help="a new or empty folder, in a repository or not")
    add("--data", metavar="FILE", type=Path, help="your table (default: an example)")

    use = command("use", "make a table the project's data")
    use.add_argument("file", metavar="FILE", type=Path, help="a table, or a folder of its parts")

    for each, target_help in (
        (init, "the column to predict"),
        (use, "the column to predict (default: that of the project's table)"),
    ):
        add = each.add_argument
        add("--target", metavar="COLUMN", help=target_help)
        add("--positive", metavar="CLASS", help="of two classes (default: 1, yes, or the rarer)")
        add("--weight", metavar="COLUMN", help="the column of row weights")
        add(
            "--weight-kind",
            choices=("count", "sampling"),
            help="whether a row is that many cases, or one case of a survey",
        )
        add(
            "--trials",
            metavar="COLUMN",
            help='the trials whose successes the target counts; or a sum, as "cases + controls"',
        )

    predict = command("predict", "score the rows of a table")
    add = predict.add_argument
    add("file", metavar="FILE", type=Path, help="a table with the model's columns")
    add(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        help="a .csv, .tsv, .csv.gz or .parquet file (default: CSV on standard output)",
    )
    add(
        "--reasons",
        metavar="N",
        type=int,
        default=0,
        help="add the N columns that move each row furthest from the typical row",
    )
    add("--toward", metavar="CLASS", help="give only reasons that push towards this class")

    evaluate = command("evaluate", "measure stored models' stability and metrics on new rows")
    add = evaluate.add_argument
    add(
        "file",
        metavar="FILE",
        type=Path,
        help="the model's columns, with or without its target",
    )
    add(
        "--model",
        metavar="PATH",
        dest="models",
        type=Path,
        action="append",
        help=f"{_DEFAULT_MODEL}; give two for a verdict on the second",
    )
    add("--by", metavar="COLUMN", action="append", help="also give the metrics by its values")
    add("--report", metavar="PATH", type=Path, help="also write an HTML page")
    add("--json", dest="as_json", action="store_true", help="print JSON")

    recalibrate = command("recalibrate", "refit a classifier's intercept for another population")
    add = recalibrate.add_argument
    add("file", metavar="FILE", type=Path, nargs="?", help="a table with the model's target too")
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the new model file")
    add("--slope", action="store_true", help="refit the scale of the log-odds too")
    add("--prevalence", metavar="P", type=float, help="the positive class's share; needs no FILE")

    export = command("export", "write a classifier as a query, a module or a table")
    add = export.add_argument
    add("--to", choices=("sql", "python", "table"), required=True, help="a table is CSV")
    add("--table", metavar="NAME", help="for SQL, the table or view that holds the rows")
    add("--dialect", choices=_DIALECTS, help="for SQL (default: SQLite, DuckDB, PostgreSQL)")
    add("--data", metavar="FILE", type=Path, help="for SQL, a file with the table's header")
    add("-o", "--output", metavar="OUT", type=Path, help="default: standard output")

    for each in (predict, recalibrate):
        each.add_argument(
            "--allow-drift", action="store_true", help="accept a file that looks broken"
        )

    for each in (evaluate, recalibrate):
        each.add_argument("--target", metavar="COLUMN", help="the classes, if named otherwise")

    for each in (predict, export, recalibrate):
        each.add_argument("--model", metavar="PATH", type=Path, help=_DEFAULT_MODEL)

    for each in (init, use, predict, evaluate, recalibrate):
        each.add_argument(
            "--sheet",
            metavar="NAME",
            dest="read",
            action=_Read,
            type="sheet={}".format,
            help="short for --read sheet=NAME",
        )
        each.add_argument(
            "--read",
            metavar="KEY=VALUE",
            action=_Read,
            help="how to read the file, by a key of data.read: sheet, separator, decimal, header, "
            "encoding, date_order, first_year, percent, missing or missing.COLUMN; "
            "repeat it for more",
        )

    compare = command("compare", "say whether a change is real or noise")
    compare.add_argument(
        "revisions",
        metavar="REV",
        nargs="*",
        help="up to two commits, branches or experiments (default: HEAD, then the workspace)",
    )
    compare.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 1 on `worse`, on `not comparable`, and when a severe check begins to fire",
    )
    add = compare.add_mutually_exclusive_group().add_argument
    add("--md", dest="style", action="store_const", const="md", help="print Markdown")
    add("--json", dest="style", action="store_const", const="json", help="print JSON")
    compare.set_defaults(style="text")

    add = command("sweep", "run a grid of experiments and rank them").add_argument
    add(
        "-S",
        "--set-param",
        dest="overrides",
        metavar="KEY=A,B",
        action="append",
        required=True,
        help="values to try, as for `dvc exp run --queue`; repeat it for a grid",
    )
    add("-n", "--name", help="call the experiments NAME-1, NAME-2 and so on")
    add("-j", "--jobs", metavar="N", type=int, help="experiments at once (default: one per core)")

    command(
        "apply", "put an experiment in the workspace, if no edit to a table is lost"
    ).add_argument("experiment", metavar="NAME", help="as `sweep` or `dvc exp show` gives it")
    command("upgrade", "bring a project to this version of logitlab").add_argument(
        "--mark-conflicts",
        action="store_true",
        help="go on where your edits clash with the new version, and mark both as git does",
    )
    command("manual", "print a page of the manual").add_argument(
        "page", metavar="PAGE", nargs="?", help="such as params (default: list the pages)"
    )
    return parser
