# For each system, a wheel for the host and one for each CUDA version of the table. Needs no GPU.
name: Build

on:
  workflow_call:
    inputs:
      cache:
        description: Share compiled objects between runs through sccache.
        type: boolean
        required: true

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.table.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - id: table
        run: nox -s ci_matrix -- --linux-runner "$LINUX" --windows-runner "$WINDOWS"
        env:
          LINUX: ${{ vars.LINUX_RUNNER || 'ubuntu-24.04' }}
          WINDOWS: ${{ vars.WINDOWS_RUNNER || 'windows-2022' }}

  wheel:
    name: ${{ matrix.os }}, CUDA ${{ matrix.cuda }}
    needs: matrix
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - if: inputs.cache
        uses: mozilla-actions/sccache-action@7d986dd989559c6ecdb630a3fd2557667be217ad # v0.0.9
      # Not bash on Windows, whose own `link` would come before MSVC's.
      - run: nox
        env:
          NOXSESSION: build_cuda_with(${{ matrix.toolkit }})
          SCCACHE_GHA_ENABLED: "true"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheel-${{ matrix.os }}-cuda${{ matrix.cuda }}
          path: dist/backends/*/*.whl
          if-no-files-found: error

  host:
    name: ${{ matrix.os }}, host only
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: linux
            runner: ${{ vars.LINUX_RUNNER || 'ubuntu-24.04' }}
          - os: windows
            runner: ${{ vars.WINDOWS_RUNNER || 'windows-2022' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: nox -s build_host
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheel-${{ matrix.os }}-host
          path: dist/backends/*/*.whl
          if-no-files-found: error
