name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
  RUSTUP_TOOLCHAIN: "1.95"
jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: |
          image=ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"$GITHUB_REPOSITORY")
          cargo xtask dist --only build --image "$image" --homepage "$HOMEPAGE" --tag "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: part-${{ matrix.runner }}
          path: target/dist-files/parts
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      # For cosign's certificate.
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          merge-multiple: true
          path: target/dist-files/parts
      - uses: sigstore/cosign-installer@v4.0.0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Assemble, sign and publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"$GITHUB_REPOSITORY")
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          cargo xtask dist --only assemble --image "$image" --homepage "$HOMEPAGE" --tag "$GITHUB_REF_NAME"
          cd target/dist-files/release
          cosign sign --yes --recursive "$(cat image.txt)"
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
