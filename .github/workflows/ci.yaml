name: CI
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    # The kernel tier takes its guest from Debian 12's packages.
    container: debian:12
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.34", "1.37"]
    env:
      RISER_KUBERNETES: ${{ matrix.kubernetes }}
      RISER_CORPUS: /tmp/corpus
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates curl gcc git libc6-dev make zstd
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/riser
          key: lab-${{ matrix.kubernetes }}-${{ hashFiles('internal/lab/programs/**', 'internal/lab/guest/**') }}
      - uses: actions/cache@v4
        id: corpus
        with:
          path: ${{ env.RISER_CORPUS }}
          key: corpus-${{ hashFiles('.ci/corpus') }}
      - if: steps.corpus.outputs.cache-hit != 'true'
        run: .ci/corpus "$RISER_CORPUS"
      - run: .ci/run
  vulncheck:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # The standard library is checked too, so this takes Go's latest patch and not the oldest that go.mod allows.
      - uses: actions/setup-go@v5
        with: {go-version: stable}
      - run: make vulncheck
  dist:
    if: startsWith(github.ref, 'refs/tags/')
    needs: check
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: make dist
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist/}
