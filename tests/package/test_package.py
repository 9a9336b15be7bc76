"""What a user gets outside the checkout: the Debian packages, an installed tree, and the wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dimkey

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples/shop"
MAIN_JOB = """
import dimkey, pyarrow.csv, sys
assert dimkey.__file__.startswith(sys.prefix)
with dimkey.serve("schema.yaml") as client:
    client.upsert("customer", pyarrow.csv.read_csv("customers.csv"), snapshot=True, at="2024-03-01")
    client.upsert("product", pyarrow.csv.read_csv("products.csv"))
    print(client.resolve("sales", pyarrow.csv.read_csv("sales.csv"))["customer_key"].to_pylist())
    print(client.garbage(limit=1)["value"][0], client.status().server_version)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """The packages, and under root/ their files."""
    directory = tmp_path_factory.mktemp("debs")
    run("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", directory)
    for deb in directory.glob("*.deb"):
        run("dpkg-deb", "--extract", deb, directory / "root")
    return directory


def test_the_deb_runs_the_demo(debs):
    [deb] = debs.glob("dimkey_*.deb")
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libjemalloc" in depends
    assert "libpq5" in depends
    run("apt-get", "install", "--simulate", *debs.glob("*.deb"))
    path = f"{debs}/root/usr/bin:/usr/bin:/bin"
    output = run(ROOT / "examples/demo.sh", env={"PATH": path}, cwd=debs)
    assert "1002,2024-03-09 16:40,C17,mug-2,1,4,2,20240309" in output


def test_systemd_accepts_the_unit(debs, tmp_path):
    unit = (debs / "root/usr/lib/systemd/system/dimkeyd.service").read_text()
    copy = tmp_path / "dimkeyd.service"
    copy.write_text(unit.replace("ExecStart=", f"ExecStart={debs}/root/usr/bin/"))
    check = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert (check.returncode, "dimkeyd" in check.stderr) == (0, False), check.stderr


def test_another_project_links_the_installed_client(debs, tmp_path):
    prefix = tmp_path / "prefix"
    run("cmake", "--install", ROOT / "build", "--prefix", prefix)

    def files(top):
        return {path.relative_to(top) for path in top.rglob("*")}

    assert files(prefix) == files(debs / "root/usr")
    assert not any(str(ROOT) in path.read_text() for path in prefix.rglob("*.cmake"))
    protos = prefix / "share/dimkey/proto"
    run("protoc", "-I", protos, "-o", os.devnull, protos / "dimkey/v1/service.proto")

    source = shutil.copytree(ROOT / "tests/package/consumer", tmp_path / "consumer")
    run("cmake", "-S", source, "-B", source, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", source)
    with dimkey.serve(SHOP / "schema.yaml", program=prefix / "bin/dimkeyd") as client:
        client.upsert("product", {"sku": ["a", "b"]}, partial=True)
        assert run(source / "consumer", client.address, "product", "B", "c") == "2\n-1\n"


def test_the_python_package_installs_from_a_wheel_and_from_git(tmp_path):
    clone = tmp_path / "clone"
    listed = ["git", "ls-files", "-co", "--exclude-standard", "client/python", "proto", "LICENSE"]
    for name in [*run(*listed, cwd=ROOT).splitlines(), ".gitignore"]:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *step)

    # This builds an sdist, and then the wheel from that alone.
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone / "client/python")
    [wheel] = tmp_path.glob("*.whl")
    version = re.search(r"dimkey-(.*?)-", wheel.name)[1]
    work = shutil.copytree(SHOP, tmp_path / "work")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    for source in (wheel, f"git+{clone.as_uri()}#subdirectory=client/python"):
        run(python, "-m", "pip", "install", "--no-compile", source)
        output = run(python, "-c", MAIN_JOB, cwd=work)
        assert output == f"[1, 1, -2, -1, 2, -1, -1]\nC99 {version}\n"
        assert list(tmp_path.glob("venv/lib/*/site-packages/dimkey/py.typed"))
        run(python, "-m", "pip", "uninstall", "--yes", "dimkey")
