name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: .ci/release binary
      - name: Check that the tag is the binary's version
        run: test "$(target/release/levee --version)" = "levee ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
      # Signatures are made with the workflow's own identity, so there is no key to keep.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
      DOWNLOADS: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v2
      - uses: sigstore/cosign-installer@v4.1.2
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - run: .ci/release assemble
      - name: Push and sign the image
        run: |
          docker login "${REPOSITORY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          version=${GITHUB_REF_NAME#v}
          skopeo copy --all --preserve-digests "oci-archive:dist/levee-$version-image.tar" "docker://$REPOSITORY:$version"
          cosign sign --yes "$(cat dist/image.txt)"
      - name: Sign the checksums and publish the files
        run: |
          cosign sign-blob --yes --bundle dist/SHA256SUMS.bundle dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
