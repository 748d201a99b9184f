# /// script
# requires-python = "==3.13.*"
# dependencies = ["pathspec>=0.12", "uv"]
# ///
"""Builds dist/lambda, the code that template.yaml deploys. Run it with `uv run infra/bundle.py`.

Unlike `sam build`, it ships bytecode, which Lambda's read-only disk cannot cache, and leaves out what does not run on
Lambda and whatever .funcignore names.
"""

import argparse
import compileall
import importlib.util
import os
import py_compile
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pathspec
import uv

PROJECT = Path(__file__).resolve().parent.parent
BUNDLE = PROJECT / "dist" / "lambda"
# These two match Runtime and Architectures in template.yaml.
PYTHON = (3, 13)
PLATFORM = "aarch64-manylinux_2_34"
# Lambda takes 250 MiB unzipped, layers included. The rest is for the Web Adapter's.
LIMIT_MIB = 245
WEB_ADAPTER_HANDLER = b"#!/bin/sh\nexec python3 -m agentfn_serve.aws_streams\n"
AGENTFN_LINE = re.compile(r"^(\.|\S*/agentfn-\S+\.whl)\[(.*?)\]", re.MULTILINE)
AWS_IMPORT = re.compile(rb"^\s*(import|from)\s.*\b(boto3|botocore|aws_lambda_powertools)\b", re.MULTILINE)
# botocore describes some 400 services. agentfn calls the first three, and botocore may get credentials from the last.
AWS_SERVICES = {"dynamodb", "secretsmanager", "sqs", "sts"}
# Only `agentfn serve` uses the first two. The third is zstandard's second copy of itself, for PyPy.
UNUSED = ("uvloop*", "watchfiles*", "zstandard/_cffi.*", "jsonschema/tests", "jsonschema/benchmarks")
# Compiled libraries that are published with their debug symbols.
WITH_SYMBOLS = ("cryptography", "httptools", "regex", "yaml", "zstandard")
# Large libraries that ship as bytecode alone. A traceback shows their line numbers only.
NO_SOURCE = (
    *("aws_lambda_powertools", "boto3", "botocore"),
    *("a2a", "google/api_core", "google/auth", "google/protobuf", "pyasn1_modules"),
    *("mcp", "openai", "opentelemetry", "pydantic/v1"),
    *("cryptography", "dateutil", "httpcore", "httpx", "jsonschema", "markdown_it", "requests", "urllib3"),
)


def requirements(*added: str) -> bytes:
    """requirements.txt with none of agentfn's extras for a cloud, other than these."""

    def replace(line: re.Match[str]) -> str:
        extras = {extra.strip() for extra in line[2].split(",")} - {"aws", "azure", "azure-monitor", ""}
        return f"{line[1]}[{','.join(sorted({*added, *extras}))}]"

    return AGENTFN_LINE.sub(replace, (PROJECT / "requirements.txt").read_text("utf-8-sig")).encode()


def uv_pip(*arguments: str, given: bytes) -> subprocess.CompletedProcess[bytes]:
    command = [uv.find_uv_bin(), "pip", *arguments, "--python", sys.executable]
    done = subprocess.run(command, input=given, cwd=PROJECT, capture_output=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr.decode()}Could not install requirements.txt for Lambda, for the reason above.")
    return done


def install(platform: list[str]) -> None:
    options = ["--target", str(BUNDLE), "--link-mode", "copy", "--refresh-package", "agentfn", *platform]
    report = uv_pip("install", *options, "--requirements", "-", given=requirements("aws")).stderr
    for warning in re.findall(r"(?m)^warning: .*", report.decode()):  # A misspelt extra is only a warning.
        print(warning, file=sys.stderr)
    shutil.rmtree(BUNDLE / "bin", ignore_errors=True)


def slim(platform: list[str], sources: list[Path]) -> None:
    """Removes what the app cannot need. `sources` are the project's own Python files."""
    # agentfn's `aws` extra is left out here, so botocore is listed only if another package needs it.
    pins = uv_pip("compile", *platform, "-", given=requirements()).stdout
    calls_aws = re.search(rb"(?m)^botocore==", pins) or any(AWS_IMPORT.search(file.read_bytes()) for file in sources)
    if not calls_aws:
        for service in BUNDLE.glob("botocore/data/*"):
            if service.is_dir() and service.name not in AWS_SERVICES:
                shutil.rmtree(service)
    for pattern in UNUSED:
        if not wanted_by_others(pattern.removesuffix("*"), pins):
            for path in list(BUNDLE.glob(pattern)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    for package in WITH_SYMBOLS:
        for library in (BUNDLE / package).rglob("*.so"):
            drop_symbols(library)


def wanted_by_others(package: str, pins: bytes) -> bool:
    """Whether the comments under this package's pin name anything but agentfn and the constraints."""
    found = re.search(rf"^{re.escape(package)}==.*\n((?: +#.*\n)*)", pins.decode(), re.MULTILINE)
    return bool(found and set(found[1].split()) - {"#", "via", "agentfn", "-c", "constraints.txt"})


def drop_symbols(library: Path) -> None:
    """Cuts an ELF file off after the last part that the loader maps. Few machines have a `strip` for Linux on arm64."""
    data = bytearray(library.read_bytes())
    if not data.startswith(b"\x7fELF\x02\x01"):  # 64 bits, little-endian. `--local` may build for another system.
        return
    table, entry_size, count = struct.unpack_from("<32xQ14xHH", data)
    segments = (struct.unpack_from("<8xQ16xQ", data, table + index * entry_size) for index in range(count))
    end = max(table + count * entry_size, *(offset + size for offset, size in segments))
    data[40:48], data[60:64] = bytes(8), bytes(4)  # The header now says that there is no table of sections.
    library.write_bytes(data[:end])


def copy_project() -> list[Path]:
    """Returns the Python files that it copied."""
    ignored = pathspec.GitIgnoreSpec.from_lines([*(PROJECT / ".funcignore").read_text().splitlines(), "/dist"])

    def left_out(directory: str, names: list[str]) -> list[str]:
        paths = {name: Path(directory, name) for name in names}
        return [
            name
            for name, path in paths.items()
            if ignored.match_file(path.relative_to(PROJECT).as_posix() + ("/" if path.is_dir() else ""))
        ]

    copied: list[Path] = []

    def copy(source: str, destination: str) -> None:
        copied.append(Path(shutil.copy2(source, destination)))

    shutil.copytree(PROJECT, BUNDLE, ignore=left_out, copy_function=copy, dirs_exist_ok=True)
    (BUNDLE / "run.sh").write_bytes(WEB_ADAPTER_HANDLER)
    (BUNDLE / "run.sh").chmod(0o755)
    return [path for path in copied if path.suffix == ".py"]


def finish() -> float:
    """Compiles the bundle, and returns its size in MiB."""
    # Zipping changes timestamps, and nothing changes the code once it is deployed.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(BUNDLE, quiet=2, workers=0, stripdir=os.fspath(BUNDLE), invalidation_mode=mode)
    for bytecode in [file for folder in NO_SOURCE for file in (BUNDLE / folder).rglob("__pycache__/*.pyc")]:
        source = Path(importlib.util.source_from_cache(bytecode))
        bytecode.rename(source.with_suffix(".pyc"))  # With no source, Python looks for it only here.
        source.unlink()
    size = 0
    for path in BUNDLE.rglob("*"):
        status = path.stat()
        # Lambda runs as another user than the one who owns the files.
        path.chmod(0o755 if status.st_mode & 0o100 else 0o644)
        size += status.st_size if path.is_file() else 0
    return size / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", action="store_true", help="build for this machine and Python, to try the bundle")
    local = parser.parse_args().local
    if not local and sys.version_info[:2] != PYTHON:
        raise SystemExit("The bytecode must be for Lambda's version of Python. Run this with: uv run infra/bundle.py")
    shutil.rmtree(BUNDLE, ignore_errors=True)
    try:
        platform = [] if local else ["--python-platform", PLATFORM]
        install(platform)
        slim(platform, copy_project())
        if (size := finish()) > LIMIT_MIB:
            raise SystemExit(
                f"The bundle is {size:.0f} MiB, and Lambda has room for {LIMIT_MIB}. "
                "Remove packages or extras from requirements.txt, or name large files in .funcignore."
            )
    except BaseException:
        shutil.rmtree(BUNDLE, ignore_errors=True)  # Half a bundle must not be deployed.
        raise
    print(f"Built {BUNDLE}: {size:.0f} of {LIMIT_MIB} MiB.")


if __name__ == "__main__":
    main()
