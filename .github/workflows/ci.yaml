name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, e2e]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      UNPIN_BACKEND: kind
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - run: make ${{ matrix.target }}
