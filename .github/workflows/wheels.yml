name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [setup.py, pyproject.toml, MANIFEST.in, .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - run: pipx run twine check --strict dist/*
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/fastlogit-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v7
        with:
          name: dist-source
          path: dist/*.tar.gz

  wheels:
    name: ${{ matrix.target }}
    needs: sdist
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: manylinux_x86_64, os: ubuntu-latest }
          - { target: musllinux_x86_64, os: ubuntu-latest }
          - { target: manylinux_aarch64, os: ubuntu-24.04-arm }
          - { target: musllinux_aarch64, os: ubuntu-24.04-arm }
          - { target: macosx_arm64, os: macos-latest }
          - { target: macosx_x86_64, os: macos-15-intel }
          - { target: win_amd64, os: windows-latest }
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist-source
          path: dist
      - name: Unpack the sdist, so that every wheel shows it to be complete
        shell: bash
        run: tar xzf dist/*.tar.gz --strip-components 1
      - uses: pypa/cibuildwheel@v4.4.0
        env:
          CIBW_BUILD: cp3*-${{ matrix.target }}
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.target }}
          path: wheelhouse/*.whl

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
