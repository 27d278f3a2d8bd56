# Checks the folder config/ in each pull request, and shows what the pull request changes on nodes.
#
# Save this as .github/workflows/machinist.yaml. Set the repository variables MACHINIST_REPOSITORY
# (OWNER/NAME of the repository with machinist's releases) and MACHINIST_VERSION (a release's tag).
name: machinist

on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base
      - name: Install machinist
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ vars.MACHINIST_REPOSITORY }}
          VERSION: ${{ vars.MACHINIST_VERSION }}
        run: |
          gh release download "$VERSION" --pattern '*-linux-x86_64.tar.gz'
          tar --extract --strip-components 1 --file machinist-*.tar.gz
          echo "$PWD" >> "$GITHUB_PATH"
      - name: Check
        run: machinist check -R -f config -o github
      - name: Show the changes
        # The pull request that first adds the folder has nothing to compare it with.
        if: hashFiles('.base/config/**') != ''
        # Exit status 1 only means that something differs.
        run: machinist diff -R .base/config config -o markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
