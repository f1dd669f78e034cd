import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import CHECKOUT, whole

import wavesmith
from wavesmith import _native


def command(*words: object) -> subprocess.CompletedProcess[str]:
    program = Path(sys.executable).with_name("wavesmith")
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({}, "gemm"),
        ({"kernel": "gemm", "arch": "gfx950", "type": "bf16"}, "gemm --arch gfx950 --type bf16"),
        ({"tile": (64, 32, 32), "type": np.float32}, "gemm --tile 64x32x32 --type f32"),
        (
            {"kernel": "attention", "causal": True, "head_dim": 64},
            "attention --causal --head-dim 64",
        ),
        ({"kernel": "decode", "arch": "gfx1100"}, "decode --arch gfx1100"),
        ({"kernel": "rmsnorm", "cols": 576}, "rmsnorm --cols 576"),
    ],
)
def test_generate_gives_the_commands_bytes(keys: Any, line: str, tmp_path: Path) -> None:
    assert command(*line.split(), "-o", tmp_path).returncode == 0
    for kernel in (wavesmith.generate(**keys), wavesmith.generate(tmp_path / "kernel.json")):
        assert kernel.code_object == (tmp_path / "kernel.hsaco").read_bytes()
        assert kernel.assembly == (tmp_path / "kernel.s").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tile=32.toml", "tile = '32x32x32'\r\n".encode("utf-16")),
        ("ours.yaml", b"kernel: gemm\ntile: 32x32x32\n"),
        ("rocroller.yaml", b"mac_m: 32\nmac_n: 32\nmac_k: 32\ntrans_A: T\ntrans_B: N\n"),
    ],
)
def test_generate_reads_what_the_command_does(name: str, content: bytes, tmp_path: Path) -> None:
    (tmp_path / name).write_bytes(content)
    assert command("gemm", "--config", tmp_path / name, "-o", tmp_path).returncode == 0
    wavesmith.generate(str(tmp_path / name)).save(tmp_path / "saved")
    for file in ("kernel.s", "kernel.hsaco", "kernel.json"):
        assert (tmp_path / "saved" / file).read_bytes() == (tmp_path / file).read_bytes()


def test_the_keys_may_name_the_kernel_of_a_spec() -> None:
    spec = wavesmith.generate({"cols": 64}, kernel="softmax").spec
    assert spec and (spec.kernel, spec.cols) == ("softmax", 64)


def test_errors_are_typed_and_a_panic_is_one_of_them() -> None:
    assert command("gemm", "--tile", "7").returncode == 2
    with pytest.raises(wavesmith.SpecError, match="did you mean `tile`"):
        wavesmith.generate(tiles="64x64x32")
    with pytest.raises(wavesmith.InputError, match="absent.s"):
        wavesmith.check("absent.s")
    with pytest.raises(wavesmith.InternalError, match="on purpose"):
        _native.provoke_panic()


def test_a_kernel_verifies_times_reports_and_runs() -> None:
    kernel = wavesmith.generate(tile="32x32x32")
    assert kernel.verify(size=np.array([33, 9, 40]), seed=3).passed
    with pytest.raises(wavesmith.InputError, match="the kernel has another `tile`"):
        kernel.verify(tile=(64, 64, 32))
    assert (
        kernel.time(size=(64, 64, 8192)).microseconds > kernel.time(size=(64, 64, 64)).microseconds
    )
    assert re.fullmatch(
        r"(?s)<iframe [^<>]*Main loop timeline[^<>]*></iframe>", kernel._repr_html_()
    )
    a, b, d = whole(5, 40), whole(3, 40), whole(3, 5)
    kernel(a=a, b=b, d=d, m=5, n=3, k=40)
    assert np.array_equal(d, b @ a.T)
    with pytest.raises(wavesmith.KernelFault):
        kernel(a=a, b=b, d=d, m=5, n=4, k=40)
    with pytest.raises(wavesmith.DTypeError, match="`a` is float32"):
        kernel(a=a.astype(np.float32), b=b, d=d, m=5, n=3, k=40)


@wavesmith.kernel
def doubled(x: Any, y: Any) -> None:
    y[0:4, 0:8] = 2 * x[0:4, 0:8]


def test_kernels_survive_pickling() -> None:
    x, y = whole(4, 8), whole(4, 8)
    built_in = wavesmith.generate(arch="MI325X", tile="32x32x32")
    own = doubled.compile(x, y, arch="gfx1100")
    copies = pickle.loads(pickle.dumps([built_in, own]))
    for kernel, copy in zip([built_in, own], copies, strict=True):
        for part in ("code_object", "assembly", "manifest", "graph"):
            assert getattr(copy, part) == getattr(kernel, part), part
    size = (64, 64, 512)
    assert copies[0].time(size=size).microseconds == built_in.time(size=size).microseconds
    d = whole(4, 4)
    copies[0](a=x, b=y, d=d, m=4, n=4, k=8)
    assert np.array_equal(d, y @ x.T)
    pickle.loads(pickle.dumps(doubled))(x, y, arch="gfx1100")
    assert np.array_equal(y, 2 * x)


def test_check_finds_what_fix_mends(tmp_path: Path) -> None:
    text = "s_load_dword s2, s[0:1], 0\nv_mov_b32 v0, s2\ns_endpgm\n"
    found = wavesmith.check(text, arch="gfx942")
    assert not found.passed and found.findings[0].line == 2 and str(found).startswith("kernel.s:2")
    fixed = wavesmith.fix(text, arch="gfx942")
    assert fixed.waits == 1 and "s_waitcnt lgkmcnt(0)" in fixed.assembly
    wavesmith.fix(text, arch="gfx942", output=tmp_path / "kernel.s")
    assert (tmp_path / "kernel.s").read_text() == fixed.assembly
    assert wavesmith.check(fixed.assembly, arch="gfx942").passed
    assert wavesmith.check(wavesmith.generate(tile="32x32x32").code_object).passed


def test_tune_and_select(tmp_path: Path) -> None:
    pinned: Any = {"tile": (32, 32, 64), "stages": 2, "waves": 4, "instruction": (16, 16, 16)}
    best = wavesmith.tune(size=(32, 32, 16384), **pinned).best
    assert best.workgroups > 1 and wavesmith.generate(best.spec).verify(size=(9, 9, 300)).passed
    wavesmith.tune(size=[(2048, 2048, 64), (32, 32, 16384)], output=tmp_path, **pinned)
    chosen = wavesmith.select(tmp_path, (40, 7, 20_000))
    assert chosen.spec and chosen.spec.split != "none" and chosen.verify(size=(9, 9, 300)).passed
    library, copy = pickle.loads(pickle.dumps((wavesmith.Library(tmp_path), chosen)))
    assert library.select((40, 7, 20_000)).code_object == copy.code_object == chosen.code_object
    with pytest.raises(wavesmith.ArgumentError, match="`size`"):
        wavesmith.select(tmp_path, (40, 7))
    with pytest.raises(wavesmith.InputError, match="library.json"):
        wavesmith.Library(tmp_path / "absent")


def test_lds_conflicts() -> None:
    # Reads that are 128 bytes apart all fall in one of the 32 banks.
    assert wavesmith.lds("ds_read_b32", "4*l", arch="gfx942").conflict_cycles == 0
    assert wavesmith.lds("ds_read_b32", range(0, 8192, 128), arch="gfx942").conflict_cycles == 62


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_examples_run(page: str, tmp_path: Path) -> None:
    manual = (CHECKOUT / "docs/python.md").read_text()
    blocks = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / page).read_text())
    if page == "README.md":
        assert all(block in manual for block in blocks), "the manual has the README's examples"
        return
    assert len(blocks) > 3
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "manual.py"], cwd=tmp_path, check=True)


def test_numpy_is_the_only_dependency() -> None:
    script = (
        "import sys; sys.modules.update(torch=None, ml_dtypes=None); import numpy, wavesmith;"
        "print(wavesmith.softmax(numpy.zeros(2, 'f'), arch='gfx942'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0.5 0.5]\n"
