"""Generated pairs of runs, written once into a folder and kept there."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sample_traces import model, write_profilers
from sample_traces.builder import Builder, Kernel
from sample_traces.write_perfetto import write_perfetto

LAYERS = 61
# hipBLASLt spells out its every option, so real names are far longer than the samples'.
TENSILE_OPTIONS = (
    "_LDSB1_AFC1_AFEM1_ASEM1_CLR1_CADS0_DTLA0_DTLB0_DTVA0_DTVB0_EPS0_FDSI0_GRPM1_GRVWA8_GRVWB8_GSUAMB_GLS0_IU1_K1"
    "_LBSPPA1024_LBSPPB1024_LBSPPM0_LPA16_LPB16_LPM0_LRVW8_LWPMn1_MIAV0_MIWT1_1_MO40_NTn1_NTA0_NTB0_NTC0_NTD0_NTM0"
    "_NEPBS0_NLCA1_NLCB1_ONLL1_PGR2_PLR1_PKA1_SIA3_SS1_SPO0_SRVW0_SSO0_SVW1_SK0_SKXCCM0_TLDS1_ULSGRO0_USL1_UIOFGRO0"
    "_USFGROn1_VSn1_VWA1_VWB1_WSGRA0_WSGRB0_WS64"
)
# So are C++ signatures. With both, the mean length is about that of a real vLLM decode step.
PARAMETERS = ", float const*, int const*, long, long, unsigned int, bool" * 4 + ")"
UPTIME_US = 6.5e12
WRITERS: dict[str, Callable[[Builder, Path], object]] = {
    ".pftrace": write_perfetto,
    ".sqlite": write_profilers.write_nsight,
    ".db": write_profilers.write_rocpd,
    ".rpd": write_profilers.write_rpd,
    ".csv": write_profilers.write_rocprof_csv,
}


@dataclass(frozen=True)
class Pair:
    """The current side has a replaced GEMM."""

    kernels: int = 1_300_000
    """In each file."""
    eager: bool = False
    """One launch for each kernel, and operators with shapes."""
    layers: int = LAYERS
    frames: int = 0
    layout: str = "kineto"
    suffix: str = ".json.gz"
    names: int = 1
    """Each kernel comes in this many variants."""
    ranks: int = 1
    configurations: int = 1

    def scaled(self, factor: float) -> Pair:
        return replace(self, kernels=round(self.kernels * factor), frames=round(self.frames * factor))

    def paths(self, folder: Path) -> list[Path]:
        home = folder / "-".join(str(value).strip(".") for value in vars(self).values())
        zipped = self.ranks * self.configurations > 1
        paths = [home / (side + (".zip" if zipped else self.suffix)) for side in ("base", "current")]
        if not (home / "complete").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            for side, path in enumerate(paths):
                (self._write_zip if zipped else self._write_file)(side, path)
            (home / "complete").touch()
        return paths

    def _builders(self, side: int) -> list[Builder]:
        count = max(self.kernels // (10 * self.layers + 4), 3)
        steps = [model.Step("decode", batch, batch) for batch in (32, 64, 128) for _ in range(count // 3)]
        if self.eager:
            steps = model.prefill(*(512 + (n * 997 + side * 131) % 7680 for n in range(count)))
        calls = iter(range(1 << 62))

        def realistic(kernel: Kernel, step: model.Step, _: int) -> Kernel:
            name = kernel.name.replace(")", PARAMETERS) + TENSILE_OPTIONS * kernel.name.startswith("Cijk")
            if self.names > 1:
                name = f"v{next(calls) // (10 * self.layers + 4) % self.names}_{kernel.name.split()[-1][:60]}"
            return kernel._replace(name=name, gap_us=0.5)

        slow = [model.replaced(model.PREFILL_GEMM if self.eager else model.QKV_GEMM, model.FALLBACK_GEMM, 1.6)] * side
        builders = model.serve(steps, *slow, realistic, ranks=self.ranks, layers=self.layers, seed=side)
        for events in (e for b in builders for e in (b.work, b.launches, b.labels, b.operators)):
            events[:] = [event._replace(start_us=event.start_us + UPTIME_US) for event in events]
        return builders

    def _write_file(self, side: int, path: Path, builder: Builder | None = None) -> None:
        builder = builder or self._builders(side)[0]
        if self.suffix in WRITERS:
            WRITERS[self.suffix](builder, path)
        else:
            builder.write(path, self.layout, self.frames)

    def _write_zip(self, side: int, path: Path) -> None:
        trace = path.with_name("trace.json.gz")
        with zipfile.ZipFile(path, "w") as archive:
            for builder in self._builders(side):
                self._write_file(side, trace, builder)
                for number in range(self.configurations):
                    archive.write(trace, f"model-1024-1024-{number + 1}/rank_{builder.rank}/model.pt.trace.json.gz")
        trace.unlink()
