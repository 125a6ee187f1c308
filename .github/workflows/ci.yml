name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
    inputs:
      fresh:
        description: Build the wheels with no cache
        type: boolean

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.session }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - session: lint
          - session: lint_workflows
          - session: lint_backend_types
          - session: sanitize
          - session: tests(executorch='1.5.1')
          - session: tests(executorch='1.6.0')
          - session: oldest
          - session: wine
            packages: wine wine64 g++-mingw-w64-x86-64-posix
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - if: matrix.packages
        run: sudo apt-get update && xargs sudo apt-get install -y <<<"$PACKAGES"
        env:
          PACKAGES: ${{ matrix.packages }}
      - run: nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}

  build:
    uses: ./.github/workflows/build.yml
    with:
      cache: ${{ !inputs.fresh }}
