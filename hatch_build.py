"""Packs a project's files and the manual into a build, for `init`, `upgrade` and `manual`."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProjectFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        folder = "logitlab/_project/" if self.target_name == "wheel" else ""
        build_data["force_include"] |= {
            str(file): folder + file.relative_to(self.root).as_posix()
            for pattern in self.config["project-files"] + self.config["other-files"]
            for file in Path(self.root).glob(pattern)
        }
