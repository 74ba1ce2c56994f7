name: oplift check
description: Checks an operator's upgrade, and adds the result to the job's summary.
inputs:
  arguments:
    description: The arguments of `oplift check`, one on each line. No shell reads them.
    required: true
  fail-on:
    description: "The mildest severity that fails the job: block, unchecked or warn."
    default: block
outputs:
  report:
    description: A Markdown file with the result, for a pull request's comment.
    value: ${{ steps.check.outputs.report }}
runs:
  using: composite
  steps:
    - name: Build oplift, unless it is on PATH
      shell: bash
      run: command -v oplift || cargo install --locked --path "$GITHUB_ACTION_PATH"
    - name: Check
      id: check
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        mapfile -t arguments < <(grep . <<<"$ARGUMENTS")
        report=$(mktemp "$RUNNER_TEMP/oplift-XXXXXX.md")
        echo "report=$report" >>"$GITHUB_OUTPUT"
        oplift check --output markdown --fail-on "$FAIL_ON" "${arguments[@]}" | tee "$report" -a "$GITHUB_STEP_SUMMARY"
