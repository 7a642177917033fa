name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Lint and test
        run: |
          git config --global --add safe.directory "$PWD"
          sudo -E env "PATH=$PATH" .ci/run

  binaries:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, platform: darwin-arm64, target: aarch64-apple-darwin}
          - {runner: macos-15-intel, platform: darwin-amd64, target: x86_64-apple-darwin}
          - {runner: windows-2025, platform: windows-amd64, target: x86_64-pc-windows-msvc, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    defaults:
      run: {shell: bash}
    env:
      TARGET: ${{ matrix.target }}
      BINARY: tollgate${{ matrix.suffix }}
      # No C runtime to install, on Linux or on Windows.
      RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo CC=musl-gcc >>"$GITHUB_ENV"
      - run: cargo build --release --locked --target "$TARGET"
      - run: .ci/smoke-test "target/$TARGET/release/$BINARY"
      - run: tar -czf "tollgate-${{ matrix.platform }}.tar.gz" LICENSE -C "target/$TARGET/release" "$BINARY"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: tollgate-*.tar.gz

  images:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build and push
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-${{ matrix.arch }}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker build --tag "$image" .
          docker push "$image"

  release:
    needs: [binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: dist, merge-multiple: true}
      - name: Publish the image and the chart
        run: |
          export repository=ghcr.io/${GITHUB_REPOSITORY,,}
          version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          yq --inplace '.image.repository = strenv(repository)' manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          helm push "dist/tollgate-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the binaries
        working-directory: dist
        run: |
          ../.ci/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" tollgate-*.tar.gz >tollgate.yaml
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
