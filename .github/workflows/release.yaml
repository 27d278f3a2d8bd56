name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  build:
    name: build ${{ matrix.arch }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        # Old runners, since the binary needs the glibc that it was linked against or a later one.
        include:
          - { arch: amd64, runner: ubuntu-22.04 }
          - { arch: arm64, runner: ubuntu-22.04-arm }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag names the version
        run: test "$GITHUB_REF_NAME" = "v$(make --silent version)"
      - run: .ci/install-rust
      - run: make dist image CONTAINER_TOOL=docker IMAGE=machinist:${{ matrix.arch }}
      - run: docker run --rm machinist:${{ matrix.arch }} --version
      - run: docker save --output dist/image-${{ matrix.arch }}.tar machinist:${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/*.tar*
          if-no-files-found: error

  chart:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make chart
        env:
          IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      - uses: actions/upload-artifact@v4
        with:
          name: chart
          path: dist/*.tgz
          if-no-files-found: error

  publish:
    needs: [ci, build, chart]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Push the image
        env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REPOSITORY:?set the repository variable IMAGE_REPOSITORY}"
          buildah login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<<"$REGISTRY_PASSWORD"
          buildah manifest create machinist
          for archive in image-*.tar; do buildah manifest add machinist "docker-archive:$archive"; done
          buildah manifest push --all machinist "docker://$REPOSITORY:${GITHUB_REF_NAME#v}"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes machinist-*
