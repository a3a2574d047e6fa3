"""The code that each stage depends on. `python tests/stage_deps.py` writes it into dvc.yaml.

A stage depends on every module that it imports, even lazily. A folder stands for its modules if
each of them can change the stage, because DVC parses its lock file again for every stage.
"""

import ast
import re
from functools import cache
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path("src/logitlab")
UPSTREAM = {
    "generate": [],
    "split": ["generate"],
    "train_gd": ["split"],
    "train_sklearn": ["train_gd"],
    "polyfit": ["generate"],
    "evaluate": ["train_sklearn", "polyfit"],
    "plot": ["evaluate"],
}


@cache
def import_graph():
    return grimp.build_graph("logitlab", cache_dir=None, exclude_type_checking_imports=True)


def imported_names(file):
    names = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    return names


def scripts(name):
    """A stage's script, and the modules beside it that it imports."""
    beside = {file.stem for file in ROOT.glob("src/*.py")}
    imported = sorted(imported_names(ROOT / f"src/{name}.py") & beside)
    return list(dict.fromkeys([f"src/{name}.py", *(s for n in imported for s in scripts(n))]))


def imported_files(stage):
    named = set().union(*(imported_names(ROOT / script) for script in scripts(stage)))
    named = (named | {"logitlab"}) & import_graph().modules
    files = set()
    for module in named.union(*map(import_graph().find_upstream_modules, named)):
        path = Path("src", *module.split("."))
        files.add(path / "__init__.py" if (ROOT / path).is_dir() else path.with_suffix(".py"))
        files.update(folder / "__init__.py" for folder in path.parents[:-2])
    return files


def influences(stage):
    return imported_files(stage).union(*map(influences, UPSTREAM[stage]))


def code_deps(stage):
    def widest(file):
        for folder in reversed(file.parents[:-3]):
            if {each.relative_to(ROOT) for each in (ROOT / folder).rglob("*.py")} <= allowed:
                return folder
        return file

    allowed = influences(stage)
    # The own script comes last, so that `upgrade` can merge a dep that an owner added after it.
    return scripts(stage)[::-1] + sorted(
        {widest(file).as_posix() for file in imported_files(stage)}
    )


if __name__ == "__main__":
    pipeline, stages = ROOT / "dvc.yaml", iter(UPSTREAM)
    text = re.sub(
        r"(      - src/.*\n)+",
        lambda _: "".join(f"      - {dep}\n" for dep in code_deps(next(stages))),
        pipeline.read_text(encoding="utf-8"),
    )
    pipeline.write_text(text, encoding="utf-8", newline="\n")
