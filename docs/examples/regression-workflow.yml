# Compare the traces of two benchmark runs, and answer on the regression issue.
# Copy this to .github/workflows/, and set the repository variable TRACEDIFF_REPOSITORY
# to the OWNER/REPO that holds tracediff.
name: Explain a regression

on:
  workflow_dispatch:
    inputs:
      base-run:
        description: Id of the workflow run with the baseline's traces
        required: true
      current-run:
        description: Id of the workflow run that regressed
        required: true
      issue:
        description: Number of the issue to comment on
        required: false

permissions:
  actions: read
  contents: read
  issues: write

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.TRACEDIFF_REPOSITORY }}
          path: .tracediff
          persist-credentials: false

      - uses: actions/download-artifact@v5
        with:
          name: regression-traces-${{ inputs.base-run }}
          run-id: ${{ inputs.base-run }}
          github-token: ${{ github.token }}
          path: base

      - uses: actions/download-artifact@v5
        with:
          name: regression-traces-${{ inputs.current-run }}
          run-id: ${{ inputs.current-run }}
          github-token: ${{ github.token }}
          path: current

      # Writes the job summary and the comment, then fails on a regression.
      - id: tracediff
        uses: ./.tracediff
        with:
          base: base
          current: current
          issue: ${{ inputs.issue }}
          fail-on-regression: true

      - if: ${{ !cancelled() && steps.tracediff.outputs.verdict }}
        uses: actions/upload-artifact@v4
        with:
          name: tracediff-report
          path: ${{ steps.tracediff.outputs.reports }}
