"""Generates dimkey.v1 from the protos, which an sdist carries and a checkout has two levels up."""

import re
import shutil
from importlib import resources
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Stubs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        top = root if (root / "proto").is_dir() else root.parent.parent
        protos = top / "proto/dimkey/v1"
        if self.target_name == "sdist":
            build_data["force_include"][str(protos)] = "proto/dimkey/v1"
            build_data["force_include"][str(top / "LICENSE")] = "LICENSE"
            return

        out = root / "src"
        package = out / "dimkey/v1"
        shutil.rmtree(package, ignore_errors=True)
        includes = [f"-I{top / 'proto'}", f"-I{resources.files('grpc_tools') / '_proto'}"]
        outputs = [f"--python_out={out}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *includes, *outputs, *map(str, protos.glob("*.proto"))]) != 0:
            raise RuntimeError(f"protoc failed on {protos}")
        (package / "__init__.py").write_text('"""The messages of the dimkey API."""\n')
        stub = (package / "service_pb2.py").read_text()
        [runtime] = re.findall(r"Protobuf Python Version: (\S+)", stub)
        build_data["dependencies"].append(f"protobuf>={runtime}")
        build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
