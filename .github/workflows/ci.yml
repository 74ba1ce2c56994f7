name: CI
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Real pods need root, and the programs that they need come from Debian.
    container:
      image: docker.io/library/rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Fetch the corpus
        env:
          CORPUS_URL: ${{ vars.CORPUS_URL }}
        run: |
          : "${CORPUS_URL:?Set this variable of the repository; CONTRIBUTING.md says to what}"
          mkdir ../shared
          curl --fail --silent --show-error --location "$CORPUS_URL" | tar --extract --gzip --directory ../shared
      - run: rustup component add clippy rustfmt
      - run: .ci/run
