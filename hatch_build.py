"""Packs the project's own files into the wheel, for `logitlab init` to copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProjectFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name == "wheel" and version != "editable":
            build_data["force_include"] |= {
                str(file): f"logitlab/_project/{file.relative_to(self.root).as_posix()}"
                for pattern in self.config["project-files"]
                for file in Path(self.root).glob(pattern)
            }
