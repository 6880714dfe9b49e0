import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = ACTION["runs"]["steps"]
STAND_IN = """
import json, os, pathlib, sys
args = sys.argv[1:]
print(json.dumps(args))
if os.environ["STATUS"] != "2":
    pathlib.Path(args[2]).write_text("# Report")
    pathlib.Path(args[4]).write_text('{"verdict": "regression"}')
sys.exit(int(os.environ["STATUS"]))
"""


def compare(folder, inputs, status=0):
    """Run the action's last step as a runner would, with a stand-in for the command."""
    tools = folder / "tracediff-venv/bin"
    tools.mkdir(parents=True)
    (tools / "python").symlink_to(os.path.realpath(sys.executable))
    (tools / "stand_in.py").write_text(STAND_IN)
    (tools / "tracediff").write_text('#!/bin/sh\nexec "${0%/*}/python" "${0%/*}/stand_in.py" "$@"\n')
    (tools / "tracediff").chmod(0o755)
    values = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()} | inputs
    env = {name: values[text.split()[1].removeprefix("inputs.")] for name, text in STEPS[-1]["env"].items()}
    env |= {
        "PATH": os.environ["PATH"],
        "STATUS": str(status),
        "RUNNER_TEMP": str(folder),
        "GITHUB_REPOSITORY": "owner/repo",
        "GITHUB_OUTPUT": str(folder / "output"),
        "GITHUB_STEP_SUMMARY": str(folder / "summary"),
    }
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[-1]["run"]]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


def test_no_expression_is_pasted_into_a_script():
    assert not [step for step in STEPS if "${{" in step.get("run", "")]


def test_every_input_is_used():
    assert sorted(STEPS[-1]["env"].values()) == sorted(f"${{{{ inputs.{name} }}}}" for name in ACTION["inputs"])


def test_inputs_reach_the_command_unchanged(tmp_path):
    inputs = {
        "base": "-a b",
        "current": "$(echo c)",
        "config": "*",
        "issue": "7",
        "fail-on-regression": "true",
    }
    inputs |= {"base-changelog": "a.yaml", "current-changelog": "b.yaml", "changelog-key": "k"}
    assert json.loads(compare(tmp_path, inputs).stdout)[5:] == [
        *(
            "--post",
            "owner/repo#7",
            "--config",
            "*",
            "--changelog",
            "a.yaml",
            "b.yaml",
            "--changelog-key",
            "k",
        ),
        *("--fail-on-regression", "--", "-a b", "$(echo c)"),
    ]


@pytest.mark.parametrize("status", [0, 1, 3])
def test_the_summary_is_written_before_the_gate(tmp_path, status):
    assert compare(tmp_path, {"base": "a", "current": "b"}, status).returncode == status
    assert (tmp_path / "summary").read_text() == "# Report"
    assert "verdict=regression\n" in (tmp_path / "output").read_text()


def test_bad_input_fails_the_step_with_its_own_status(tmp_path):
    result = compare(tmp_path, {"base": "a", "current": "b"}, status=2)
    assert (result.returncode, result.stderr) == (2, "")


def test_a_misspelt_gate_is_not_taken_for_off(tmp_path):
    assert compare(tmp_path, {"base": "a", "current": "b", "fail-on-regression": "yes"}).returncode == 2


def test_actionlint_accepts_the_example_and_the_action(tmp_path):
    places = [os.environ["PATH"], ROOT / ".tools", ROOT / ".tools/bin", ROOT / ".tools/actionlint/bin"]
    actionlint = shutil.which("actionlint", path=os.pathsep.join(map(str, places)))
    if not actionlint:
        pytest.skip("actionlint is not on PATH or in .tools")
    for folder in (".git", ".github/workflows", ".tracediff"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / ".tracediff")
    shutil.copy(ROOT / "docs/examples/regression-workflow.yml", tmp_path / ".github/workflows")
    # actionlint reads only an action's inputs and outputs, so its steps are also checked as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"a": {"runs-on": "ubuntu-latest", "steps": STEPS}},
    }
    (tmp_path / ".github/workflows/steps.yml").write_text(yaml.safe_dump(steps))
    result = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
