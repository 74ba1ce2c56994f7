# Include this file, and extend .oplift-check in a job whose image has oplift and helm.
.oplift-check:
  variables:
    # The arguments of `oplift check`. They are split at white space.
    OPLIFT_ARGUMENTS: --all
    OPLIFT_FAIL_ON: block
  script:
    - set -f
    - oplift check --output markdown --fail-on "$OPLIFT_FAIL_ON" $OPLIFT_ARGUMENTS >oplift.md || status=$?
    - cat oplift.md
    - exit "${status:-0}"
  artifacts:
    when: always
    expose_as: oplift check
    paths: [oplift.md]
