"""Files that people write read the same however an editor saves them."""

import codecs
import shutil
from collections.abc import Callable

import pytest

from support import ROOT
from support.binary import Cuhost

FILES = {
    "run.scenario": '# One step.\nrange étape\n  kernel "gemm é" 2.5ms\n  kernel relu 50µs\nkernel outside\n',
    "budget.toml": '# The limits.\n[[kernel]]\nname = "gemm é"\np99 = "1ms"\n',
    "plugins.toml": """# The plugins.
[[plugin]]
name = "nvtx_filter"
options = { range = "étape" }
[[plugin]]
name = "kernel_stats"
[[plugin]]
name = "budget"
options = { file = "budget.toml" }
""",
}

SAVES: dict[str, Callable[[str], bytes]] = {
    "utf8": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "big_endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "trailing_space": lambda text: text.replace("\n", " \t\n\n").encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVES)
def test_every_way_of_saving_gives_the_same_answer(cuhost: Cuhost, save: str) -> None:
    for name, text in FILES.items():
        (cuhost.folder / name).write_bytes(SAVES[save](text))
    report = cuhost.replay("run.scenario", "--config", "plugins.toml", status=3)
    assert report.by_name("kernel_stats", "kernels", "total_ns") == {"gemm é": 2_500_000, "relu": 50_000}
    (finding,) = report.plugin("budget")["findings"]
    assert finding["severity"] == "error"
    assert "gemm é" in finding["text"]


@pytest.mark.parametrize("legacy", FILES)
def test_a_legacy_encoding_is_refused_by_name_and_never_guessed(cuhost: Cuhost, legacy: str) -> None:
    for name, text in FILES.items():
        (cuhost.folder / name).write_bytes(text.encode("cp1252" if name == legacy else "utf-8"))
    refusal = cuhost.run("replay", "run.scenario", "--config", "plugins.toml", status=125).stderr
    assert legacy in refusal
    assert "as UTF-8" in refusal


@pytest.mark.parametrize("save", SAVES)
def test_a_plugin_project_reads_the_same_too(cuhost: Cuhost, save: str) -> None:
    shutil.copy(ROOT / "tests/compat/0.1.0/c/c.wasm", cuhost.folder)
    (cuhost.folder / "étape.scenario").write_text("kernel gemm 2ms")
    settings = "# The tests.\nname = 'c'\n[tests.one]\n  inputs = ['étape.scenario']\n"
    (cuhost.folder / "plugin.toml").write_bytes(SAVES[save](settings))
    cuhost.run("plugin", "test", "--update")

    saved = cuhost.folder / "tests/one.expected.json"
    assert "gemm" in saved.read_text()
    saved.write_bytes(SAVES[save](saved.read_text()))
    cuhost.run("plugin", "test")
