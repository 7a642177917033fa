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
          sudo modprobe br_netfilter
          git config --global --add safe.directory "$PWD"
          sudo -E env "PATH=$PATH" .ci/run

  binaries:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          # The oldest runners, so that the binaries need the oldest glibc.
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked
      - run: tar -czf "tollgate-${{ matrix.platform }}.tar.gz" LICENSE -C target/release tollgate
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
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
