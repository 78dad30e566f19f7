# Every step is a script that runs the same way on your machine.
name: CI
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        script:
          - scripts/test --full
          - scripts/test --postgres 18
          - scripts/release --check
    name: ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false, fetch-depth: 0 }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: ${{ matrix.script }}
      - if: startsWith(matrix.script, 'scripts/release')
        uses: actions/upload-artifact@v4
        with: { name: dist, path: target/dist, if-no-files-found: error }

  draft-release:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: dist }
      - name: Require that the tag is the version
        run: test -f "counterfoil-${GITHUB_REF_NAME#v}.crate"
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
