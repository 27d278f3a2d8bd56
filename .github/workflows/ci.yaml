name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  # `make conformance` is not here: its inputs are not in this repository.
  check:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets: [lint, test demo, "test-oldest FILTER=::"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/install-rust
      - run: make ${{ matrix.targets }}

  as-root:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [e2e, boot]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/install-rust
      - run: sudo .ci/install-packages
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make ${{ matrix.target }}
