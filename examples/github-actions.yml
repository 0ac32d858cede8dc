# Copy to .github/workflows/hil.yml in a repository that holds your bundle and suite, and set the two paths.
# For a case on a real robot, use a self-hosted runner beside it.
name: HIL gate
on: pull_request
permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # PyBullet has no wheel for a later one, and takes many minutes to compile
      - name: Install the CPU build of torch, as pip's own is several GB
        run: pip install 'torch==2.13.0' --index-url https://download.pytorch.org/whl/cpu
      - name: Install Driftgate
        run: pip install './driftgate[train,cpu]'
      - name: Run the suite
        run: driftgate hil suite suite.toml --out results
      - name: Show the summary
        if: always()
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: hil-results
          path: results
