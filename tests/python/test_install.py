"""What `make install` gives serves a C program outside the checkout: the one in docs/c-api.md."""

import os
import re
import subprocess

import manual
import pytest
import ranks


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", folder, "--strip")
    return folder


@pytest.fixture
def library(prefix):
    return next(prefix.rglob("libbraze.so"))


@pytest.fixture
def project(root, tmp_path):
    (tmp_path / "main.c").write_text(manual.code_blocks(root / "docs/c-api.md", "c")[0])
    (tmp_path / "CMakeLists.txt").write_text(manual.code_blocks(root / "docs/c-api.md", "cmake")[0])
    (tmp_path / "model.onnx").write_bytes(manual.MODEL)
    return tmp_path


def check_program(project, static, **environment):
    assert run(project / "app", cwd=project, env=os.environ | environment) == "2 4 6\n"
    assert ("[libbraze.so.0]" in run("readelf", "-d", project / "app")) != static


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_pkg_config(static, library, project):
    query = ["pkg-config", "--cflags", "--libs", "braze", *["--static"] * static]
    flags = run(*query, env=os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}).split()
    flags = ["-l:libbraze.a" if static and flag == "-lbraze" else flag for flag in flags]
    run("cc", "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "main.c", *flags, "-o", "app", cwd=project)
    check_program(project, static, LD_LIBRARY_PATH=str(library.parent))


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_find_package(static, prefix, project):
    if static:
        recipe = project / "CMakeLists.txt"
        recipe.write_text(recipe.read_text().replace("braze::braze", "braze::static"))
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", ".", cwd=project)
    check_program(project, static)


def test_the_header_is_also_cpp(prefix):
    run("c++", "-fsyntax-only", "-pedantic", "-Wall", "-Werror", "-x", "c++", prefix / "include/braze.h")


def test_the_library_exports_the_header_and_nothing_else(prefix, library):
    declared = re.findall(r"^BRAZE_API .*?(braze_\w+)\(", (prefix / "include/braze.h").read_text(), re.MULTILINE)
    exported = [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()]
    assert sorted(exported) == sorted(declared)


def test_the_library_is_small_and_needs_only_the_c_library(library):
    assert library.stat().st_size < 5_000_000
    needed = set(re.findall(r"Shared library: \[(.+?)\.so", run("readelf", "-d", library)))
    assert {name for name in needed if not name.startswith("ld-linux")} <= {"libc", "libm", "libdl", "libpthread"}


def test_the_command_is_installed(prefix, project):
    assert "Mul" in run(prefix / "bin/braze", "info", project / "model.onnx")


def test_the_manual_page_covers_each_command(prefix):
    page = (prefix / "share/man/man1/braze.1").read_text()
    assert re.search(r"^\.SH BENCH$.*\\-\\-profile", page, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("typed", "offered"), [("be", "bench"), ("run --in", "--input --init"), ("run --dev", "--device")]
)
def test_bash_completes(typed, offered, prefix):
    script = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _braze "$1" "${!#}"; echo "${COMPREPLY[@]}" """
    completion = prefix / "share/bash-completion/completions/braze"
    assert run("bash", "-c", script, completion, prefix / "bin/braze", *typed.split()) == f"{offered}\n"


@ranks.needs_mpi
def test_the_command_finds_the_mpi_module(prefix, library):
    assert f"through {library.resolve().parent}/libbraze-mpi.so" in run(prefix / "bin/braze", "doctor")
