import json

import pytest

from tracediff.diff.serving import explain, match, metrics
from tracediff.errors import InputError
from tracediff.parse.serving import Figures, ServingResult, Workload, read_regression_report, read_results

R1 = "DeepSeek-R1-0528"
BASE = Figures(throughput=100, tpot_ms=10, ttft_ms=500)


def result(model=R1, sizes=(8192, 1024, 4), labelled=True):
    return ServingResult(Workload(model, *sizes, label=model if labelled else ""), BASE, BASE)


def save(path, **fields):
    path.parent.mkdir(exist_ok=True)
    text = json.dumps({"model_id": f"org/{R1}", "max_concurrency": 4} | fields, indent=1)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def test_a_regression_report_is_read_and_zero_is_no_figure(tmp_path):
    figures = {
        "output_throughput": {"baseline": 100, "current": 90, "pct": -10},
        "mean_tpot_ms": {"baseline": 0, "current": 11, "pct": float("inf")},
    }
    row = {
        "model": f"{R1}-mtp3",
        "model_id": f"org/{R1}",
        "isl": 8192,
        "osl": 1024,
        "conc": 4,
        "metrics": figures,
    }
    (found,) = read_regression_report(save(tmp_path / "r.json", regressions=[row])).results
    assert found == ServingResult(Workload(R1, 8192, 1024, 4, f"{R1}-mtp3"), Figures(100), Figures(90, tpot_ms=11))
    assert [(m.name, m.change_pct, m.regressed) for m in metrics(found, 1)] == [("throughput", -10, True)]


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b'{"regressions": [1]}', b'{"regressions": [{}]}'])
def test_a_bad_file_is_named(tmp_path, content):
    (path := tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.json: "):
        read_regression_report(path)
    with pytest.raises(InputError, match=r"bad\.json: "):
        read_results(path, path)


def test_folders_pair_by_model_variant_and_sizes(tmp_path):
    names = [
        "deepseek-r1-0528-8192-1024-4",
        "deepseek-r1-0528-mtp3-8192-1024-4",
        "deepseek-r1-0528-1024-1024-4",
    ]
    for i, name in enumerate(names, 1):
        save(tmp_path / f"base/{name}-0.8.json", output_throughput=i)
        save(tmp_path / f"current/{name}-1.json", output_throughput=10 * i)
    save(tmp_path / "current/deepseek-r1-0528-1024-8192-4-0.8.json", output_throughput=1)
    save(tmp_path / "current/settings.json")
    (tmp_path / "base/cut.json").write_text("{")
    found = read_results(tmp_path / "base", tmp_path / "current")
    matched, notes = match(found.results, names)
    assert [(r.base.throughput, r.current.throughput) for r in matched.values()] == [
        (1, 10),
        (2, 20),
        (3, 30),
    ]
    assert not notes
    assert "cut.json: it is not valid JSON" in found.notes[0]
    assert "1024/8192, concurrency 4 has no base result" in found.notes[1]


def test_results_of_different_workloads_are_not_paired(tmp_path):
    base = save(tmp_path / "a.json", output_throughput=1)
    found = read_results(base, save(tmp_path / "b.json", output_throughput=1, max_concurrency=8))
    assert (found.results, len(found.notes)) == ([], 2)


def test_each_result_finds_its_own_configuration():
    expected = {
        "deepseek-r1-0528-8192-1024-4": result(),
        "deepseek-r1-0528-1024-8192-4-20260810-185240": result(sizes=(1024, 8192, 4)),
        "dsr1_8k1k_tp8_conc64": result(sizes=(8192, 1024, 64)),
        "DeepSeek-R1_isl8192_osl1024_c8": result(sizes=(8192, 1024, 8)),
        "deepseek-r1-0528-mtp3-8192-1024-4": result(f"{R1} MTP3"),
        "deepseek-r1-0528-mxfp4-8192-1024-4": result(f"{R1}-MXFP4"),
        "glm-5-2-fp8-8192-1024-4": result("GLM-5.2-FP8"),
        "m3-mxfp8-8192-1024-4": result("MiniMax-M3-MXFP8"),
        "m3-mxfp8-eagle3-8192-1024-4": result("MiniMax-M3-MXFP8 EAGLE3"),
        "qwen35-397b-fp8-8192-1024-4": result("Qwen3.5-397B-A17B-FP8"),
        "qwen3-30b-2507-8192-1024-4": result("Qwen3-30B-A3B-Instruct-2507", labelled=False),
    }
    assert match(list(expected.values())[::-1], list(expected)) == (expected, [])


def test_another_model_or_variant_of_the_same_sizes_is_no_match():
    matched, (note,) = match([result()], ["gpt-oss-120b-8192-1024-4", "deepseek-r1-0528-mtp3-8192-1024-4", "base"])
    assert not matched
    assert f"{R1}, 8192/1024, concurrency 4" in note


@pytest.mark.parametrize(
    ("results", "names"),
    [
        ([result(), result("DeepSeek-V4-Pro")], ["deepseek-8192-1024-4"]),
        ([result(), result()], ["deepseek-r1-0528-8192-1024-4"]),
        ([result()], ["deepseek-r1-tp4-8192-1024-4", "deepseek-r1-tp8-8192-1024-4"]),
    ],
)
def test_an_ambiguous_match_is_left_out_with_a_note(results, names):
    matched, notes = match(results, names)
    assert not matched
    assert ["ambiguous" in note for note in notes] == [True] * len(names)


@pytest.mark.parametrize(
    ("name", "fits"),
    [
        ("nightly", True),
        ("run-8192-1024-4", True),
        ("deepseek_r1_decode_rank0", True),
        ("deepseek-r1-0528-mtp3-8192-1024-4", True),
        ("deepseek-r1-0528-8192-1024-128", False),
        ("deepseek-v4-pro-8192-1024-4", False),
        ("qwen3-32b", False),
        ("conc128", False),
    ],
)
def test_a_single_result_goes_with_a_single_comparison_unless_contradicted(name, fits):
    matched, notes = match([result(labelled=False)], [name])
    assert (name in matched, not notes) == (fits, fits)


SLOWER, STEADY = ("regression", 6.1), ("unchanged", -0.01)


@pytest.mark.parametrize(
    ("current", "phases", "sentence"),
    [
        (
            Figures(92, tpot_ms=10.9, ttft_ms=400),
            {"decode": SLOWER, "prefill": STEADY},
            "The traces reproduce the regression in throughput (−8.0%) and TPOT (+9.0%), with slower decode (+6.1%).",
        ),
        (
            Figures(tpot_ms=13, ttft_ms=600),
            {"verify": SLOWER, "prefill": ("inconclusive", 0)},
            "The traces reproduce only part of the regression in TPOT (+30.0%), with slower verify (+6.1%); "
            "they cannot show the regression in TTFT (+20.0%), having no comparable prefill steps.",
        ),
        (
            Figures(tpot_ms=11),
            {"decode": STEADY, "prefill": SLOWER},
            "The traces do not reproduce the regression in TPOT (+10.0%), "
            "with no significant slowdown in decode (+0.0%).",
        ),
        (
            Figures(99, tpot_ms=10.1),
            {"decode": SLOWER},
            "The benchmark did not regress beyond the threshold, though the traces are slower in decode (+6.1%).",
        ),
        (Figures(), {}, "The benchmark has no figure for both sides."),
    ],
)
def test_the_sentence_says_whether_the_traces_reproduce_it(current, phases, sentence):
    assert explain(metrics(ServingResult(Workload(R1), BASE, current), 1), phases) == sentence


def test_real_results(corpus):
    folder = corpus / "tables/bench"
    found = read_results(*sorted(folder.glob("*R1-0528*"))).results
    matched, _ = match(found, ["deepseek-r1-0528-1024-1024-4", "deepseek-r1-0528-8192-1024-4"])
    changes = [round(m.change_pct, 1) for m in metrics(matched["deepseek-r1-0528-8192-1024-4"], 1)]
    assert (len(matched), changes) == (1, [-2.4, 1.3, 4.2])

    both = read_results(folder, folder)
    assert [[m.name for m in metrics(r, 1)] for r in both.results] == [
        ["throughput", "TPOT", "TTFT"],
        ["throughput", "TTFT"],
    ]
    assert ["several" in note for note in both.notes] == [True]
