"""Prints pip constraints that hold each run-time dependency at the lowest version admitted."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
optional = extras["all"][0].removeprefix("finchlite[").removesuffix("]").split(",")
for requirement in project["dependencies"] + [x for name in optional for x in extras[name]]:
    name, lowest = requirement.partition(",<")[0].split(">=")
    print(f"{name.partition('[')[0]}=={lowest}")
