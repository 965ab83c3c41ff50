"""CUDA source to a cubin, cached by content. This needs no GPU."""

from typing import Any

from cuda.bindings import nvrtc

from harness.cuda.program import Program
from harness.support.cache_checksums import read_entry, write_entry
from harness.support.errors import HarnessError
from harness.support.files import cache_dir, content_key, plugin_sources

# A fused multiply-add rounds once where NumPy rounds twice, and the kernels must match it bit for bit.
_OPTIONS = ("--std=c++17", "--fmad=false", "--generate-line-info")


def nvrtc_version() -> str:
    return ".".join(map(str, _checked(nvrtc.nvrtcVersion())))


def cubin_from_program(program: Program, capability: tuple[int, int]) -> bytes:
    files = plugin_sources()
    options = [*_OPTIONS, f"--gpu-architecture=sm_{capability[0]}{capability[1]}"]
    cached = cache_dir("kernels") / f"{content_key(program.source(), files, options, nvrtc_version())}.cubin"
    if (cubin := read_entry(cached)) is None:
        write_entry(cached, cubin := _compile(program, files, options))
    return cubin


def _compile(program: Program, files: dict[str, str], options: list[str]) -> bytes:
    texts, names = [text.encode() for text in files.values()], [name.encode() for name in files]
    (unit,) = _checked(
        nvrtc.nvrtcCreateProgram(program.source().encode(), b"program.cu", len(files), texts, names)
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(*_checked(nvrtc.nvrtcGetProgramLogSize(unit)))
            _checked(nvrtc.nvrtcGetProgramLog(unit, log))
            raise HarnessError(f"NVRTC could not compile {program.file}: {log[:-1].decode(errors='replace')}")
        cubin = bytes(*_checked(nvrtc.nvrtcGetCUBINSize(unit)))
        _checked(nvrtc.nvrtcGetCUBIN(unit, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(unit)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise HarnessError(f"NVRTC failed with {result[0].name}")
    return result[1:]
