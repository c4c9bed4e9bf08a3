"""The public interface, as one line for each thing that a user's program may rely on.

Run this file to record additions in tests/data/interface.txt. It never takes a line out.
"""

import enum
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BRAZE_BUILD") or ROOT / "build")
RECORD = ROOT / "tests/data/interface.txt"
PROTOCOLS = re.compile("__(init|call|enter|exit|iter|len|getitem|contains|dlpack|dlpack_device)__")


def c_lines():
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/braze.h").read_text(), flags=re.DOTALL)
    yield from (f"c macro {name}" for name in re.findall(r"#define (\w+) ", header))
    code = " ".join(re.sub(r"(?m)^#.*", "", header).split())
    for function in re.findall(r"BRAZE_API (.*?);", code):
        yield "c " + re.sub(r"(?<=[ *])\w+(?=[,)])", "", function).replace(" ,", ",").replace(" )", ")")
    for name, members in re.findall(r"typedef enum (\w+) \{(.*?)\}", code):
        yield from (f"c enum {name}: {member.strip()}" for member in members.split(",") if member.strip())
    yield from (f"c {type_}" for type_ in re.findall(r"typedef (?!enum)[^{;]*(?:\{.*?\}[^;]*)?", code))


def function_lines(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in stars]
    yield f"python {name}({', '.join(required)})"
    for position, p in enumerate(parameters):
        place = "keyword" if p.kind is p.KEYWORD_ONLY else f"argument {position}"
        default = "" if p.default is p.empty else f" = {p.default!r}"
        yield f"python {name} takes {stars[p.kind]}" if p.kind in stars else f"python {name} {place} {p.name}{default}"


def object_lines(name, thing):
    if inspect.isroutine(thing):
        yield from function_lines(name, thing)
    elif isinstance(thing, enum.EnumMeta):
        yield from (f"python {name}.{member.name} = {member.value}" for member in thing)
    elif inspect.isclass(thing):
        yield from (f"python {name} is a {base.__name__}" for base in thing.__mro__[1:] if base.__name__[0] != "_")
        for owner in (base for base in thing.__mro__ if base.__module__.startswith("braze")):
            for member, value in vars(owner).items():
                is_ours_alone = member == "__init__" and "Handle" in str(inspect.signature(value))
                if member[0] != "_" or (PROTOCOLS.fullmatch(member) and not is_ours_alone):
                    yield from object_lines(f"{name}.{member}", getattr(thing, member))
    else:
        yield f"python {name}"


def python_lines():
    import braze
    import braze.backend

    for name in [*braze.__all__, "__version__"]:
        yield from object_lines(f"braze.{name}", getattr(braze, name))
    yield from object_lines("braze.onnxruntime.install", braze.onnxruntime.install)
    for name in ("prepare", "run_model", "supports_device"):
        yield from object_lines(f"braze.backend.{name}", getattr(braze.backend, name))


def listed_by(failure):
    """The names at the end of the message for an unknown one."""
    import braze

    try:
        failure()
    except braze.Error as error:
        return str(error).rpartition(" are ")[2].split(", ")
    raise AssertionError("an unknown name was accepted")


def option_lines():
    import braze
    from braze._extension import c

    options = c.options_create()
    yield from (f"option {name}" for name in listed_by(lambda: c.options_set(options, "?", "")))
    model = braze.load(ROOT / "tests/fuzz/seeds/model/attention.onnx", device="cpu", cache="off")
    names = listed_by(lambda: c.trainer_create(model._handle, ["?", ""]))
    yield from (f"trainer setting {name}" for name in names)
    for path in (ROOT / "src").rglob("*.c"):
        yield from (f"variable {name}" for name in re.findall(r'\("(BRAZE_\w+)"\)', path.read_text()))


def help_of(*command):
    return subprocess.check_output([BUILD / "braze", *command, "--help"], text=True)


def command_lines():
    for command in re.findall(r"(?m)^  (\w+) ", help_of()):
        yield f"command {command}"
        for short, long, value in re.findall(r"(?m)^  (?:(-\w), )?(--[\w-]+)( \S)?", help_of(command)):
            yield from (f"command {command} {flag}{' VALUE' * bool(value)}" for flag in (short, long) if flag)


def present():
    return {*c_lines(), *python_lines(), *option_lines(), *command_lines()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "python"))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | present())))
