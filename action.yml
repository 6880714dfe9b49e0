name: tracediff
description: Compare two sets of GPU profiler traces, write the job summary, comment on an issue and gate the job.

inputs:
  base:
    description: The baseline, as a trace, folder, archive or snapshot.
    required: true
  current:
    description: The run to judge, in any of the same forms.
    required: true
  config:
    description: Compare only the configurations that match this glob.
  threshold:
    description: The smallest change of step time that counts, in percent.
  fail-on-regression:
    description: With `true`, a regression or an inconclusive comparison fails the step.
    default: "false"
  issue:
    description: Where to comment, as a number in this repository or as OWNER/REPO#NUMBER.
  token:
    description: A token that may write to that issue or pull request.
    default: ${{ github.token }}
  regression-report:
    description: ATOM's regression_report.json.
  base-results:
    description: The baseline's benchmark_serving JSON, as a file or folder.
  current-results:
    description: The same for the current run.
  base-changelog:
    description: The baseline's perf-changelog.yaml.
  current-changelog:
    description: The same for the current run.
  changelog-key:
    description: The config key whose changelog entries are quoted.

outputs:
  verdict:
    description: One of regression, improvement, unchanged and inconclusive.
    value: ${{ steps.compare.outputs.verdict }}
  reports:
    description: The folder that holds report.md and report.json.
    value: ${{ steps.compare.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install tracediff
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv --clear "$RUNNER_TEMP/tracediff-venv"
        "$RUNNER_TEMP/tracediff-venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Compare
      id: compare
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        CURRENT: ${{ inputs.current }}
        CONFIG: ${{ inputs.config }}
        THRESHOLD: ${{ inputs.threshold }}
        FAIL_ON_REGRESSION: ${{ inputs.fail-on-regression }}
        ISSUE: ${{ inputs.issue }}
        GH_TOKEN: ${{ inputs.token }}
        REGRESSION_REPORT: ${{ inputs.regression-report }}
        BASE_RESULTS: ${{ inputs.base-results }}
        CURRENT_RESULTS: ${{ inputs.current-results }}
        BASE_CHANGELOG: ${{ inputs.base-changelog }}
        CURRENT_CHANGELOG: ${{ inputs.current-changelog }}
        CHANGELOG_KEY: ${{ inputs.changelog-key }}
      run: |
        bin="$RUNNER_TEMP/tracediff-venv/bin"
        reports=$(mktemp -d "$RUNNER_TEMP/tracediff-XXXXXX")
        args=(-o "$reports/report.md" -o "$reports/report.json")
        option() { if [[ -n "$2" ]]; then args+=("$@"); fi; }

        if [[ "$ISSUE" =~ ^[0-9]+$ ]]; then ISSUE="$GITHUB_REPOSITORY#$ISSUE"; fi
        option --post "$ISSUE"
        option --config "$CONFIG"
        option --threshold "$THRESHOLD"
        option --regression-report "$REGRESSION_REPORT"
        option --base-results "$BASE_RESULTS"
        option --current-results "$CURRENT_RESULTS"
        option --changelog "$BASE_CHANGELOG" "$CURRENT_CHANGELOG"
        option --changelog-key "$CHANGELOG_KEY"
        case "$FAIL_ON_REGRESSION" in
          true) args+=(--fail-on-regression) ;;
          false | "") ;;
          *) echo "::error::fail-on-regression must be true or false"; exit 2 ;;
        esac

        # The summary and outputs are written whatever the status, which then gates the job.
        status=0
        "$bin/tracediff" compare "${args[@]}" -- "$BASE" "$CURRENT" || status=$?
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        if [[ -f "$reports/report.md" ]]; then cat "$reports/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        if [[ -f "$reports/report.json" ]]; then
          "$bin/python" -c 'import json, sys; print("verdict=" + json.load(sys.stdin.buffer)["verdict"])' \
            < "$reports/report.json" >> "$GITHUB_OUTPUT"
        fi
        exit "$status"
