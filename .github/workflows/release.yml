# Builds the binaries and the wheel for each platform. A tag such as v1.2.3 also puts them in a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binaries:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-14, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default stable && rustup update stable
      - run: cargo build --locked --release -p datafusion-pinot-cli -p datafusion-pinot-ballista
      - name: Run a query
        run: target/release/datafusion-pinot query testdata "SELECT SUM(hits) FROM baseballStats" | grep 3692601
      - name: Pack
        run: |
          name=datafusion-pinot-$(rustc --print host-tuple)
          suffix=$([[ $RUNNER_OS != Windows ]] || echo .exe)
          mkdir "$name" dist
          cp LICENSE README.md target/release/datafusion-pinot{,-ballista}"$suffix" "$name"
          tar czf "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: binaries-${{ matrix.os }}
          path: dist

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-14, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --manifest-path integrations/python/Cargo.toml --out dist
      - name: Run a query
        run: |
          pip install dist/*.whl
          python -c "import datafusion_pinot as p; print(p.connect('testdata').sql('SELECT SUM(hits) FROM baseballStats'))" | grep 3692601
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  release:
    if: github.ref_type == 'tag'
    needs: [binaries, wheels]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: (cd dist && sha256sum -- * >../SHA256SUMS)
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes dist/* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
