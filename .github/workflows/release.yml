# A tag drafts a release with buildkit, the delegate's wheels and a static index of them.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci: # the tests, and the wheels
    uses: ./.github/workflows/ci.yml
    with:
      fresh: true # what is released comes from the sources alone

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # to create the release
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheel-*
          path: dist/backends
      - run: nox -s package -- "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/release/*
        env:
          GH_TOKEN: ${{ github.token }}
