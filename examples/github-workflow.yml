# Copy this to .github/workflows/ of a repository that has fleet.toml and its models.
# It compiles the fleet as it is on the base branch and in the pull request, and fails on a
# regression. The runner needs `kiln` on its PATH.
name: Models

# A pull request can restore its own caches and those of its base branch, but not those of other
# pull requests. So a push to main compiles the fleet too, and leaves the cache that they start from.
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  regressions:
    runs-on: [self-hosted, linux, x64]
    env:
      XDG_CACHE_HOME: ${{ github.workspace }}/cache
    steps:
      - name: Start clean
        run: rm -rf cache old/ new/ junit.xml kernels.kilnstore
      # On a push, the base is the commit that was pushed.
      - uses: actions/checkout@v4
        with: { path: base, ref: "${{ github.event.pull_request.base.sha || github.sha }}", lfs: true }
      - uses: actions/checkout@v4
        if: github.event_name == 'pull_request'
        with: { path: head, lfs: true }

      - uses: actions/cache@v4
        with:
          path: kernels.kilnstore
          key: kiln-${{ github.sha }}
          restore-keys: kiln-
      # No pull request can write a cache that main or another pull request reads, so the file needs
      # no signature.
      - name: Import the cache
        run: test ! -e kernels.kilnstore || kiln store import kernels.kilnstore --unsigned

      # Status 1 says that a model failed. Whether that is new is for kiln diff to say.
      - name: Compile the base
        run: kiln compile base/fleet.toml -o old --check --report old/report.json || test $? -eq 1
      - name: Compile the change
        if: github.event_name == 'pull_request'
        run: kiln compile head/fleet.toml -o new --check --bench --report new/report.json || test $? -eq 1
      - name: Export the cache
        run: kiln store export kernels.kilnstore --references

      - name: Compare
        if: github.event_name == 'pull_request'
        run: |
          status=0
          kiln diff old/report.json new/report.json --junit junit.xml --markdown new/summary.md || status=$?
          cat new/summary.md >> "$GITHUB_STEP_SUMMARY"
          exit $status
      - uses: actions/upload-artifact@v4
        if: always() && github.event_name == 'pull_request'
        with:
          name: kiln
          path: |
            junit.xml
            new/report.json
