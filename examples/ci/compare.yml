# Compare a pull request's agent with the one on its base branch. Copy to .github/workflows/.
name: Compare agents
on: pull_request

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # @git: reads the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Agent Lab
        env:
          # Whatever pip can install it from, such as git+https://HOST/OWNER/agentlab@COMMIT
          SOURCE: ${{ vars.AGENTLAB_SOURCE }}
        run: pip install "$SOURCE"

      - name: Compare
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          SIGNING_KEY: ${{ secrets.AGENTLAB_SIGNING_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          mkdir results
          # With a key of your own, every bundle has the one signer that you trust.
          if [ -n "$SIGNING_KEY" ]; then
            export AGENTLAB_SIGNING_KEY_FILE="$RUNNER_TEMP/signing.key"
            (umask 077 && printf '%s\n' "$SIGNING_KEY" > "$AGENTLAB_SIGNING_KEY_FILE")
          fi
          agentlab key show > results/lab.pub
          # exec, so that cancelling the job reaches the command and it writes its reports.
          exec agentlab compare "agents/careful.toml@git:$BASE" agents/careful.toml \
            --suite operator/development --max-cost 10 --fail-on worse \
            --junit results/junit.xml --markdown results/summary.md \
            --html results/report.html --export results/experiment.json

      - name: Summarise
        if: always()
        run: '[ ! -f results/summary.md ] || cat results/summary.md >> "$GITHUB_STEP_SUMMARY"'

      # The runner's database dies with it, so this is the only copy of a failed comparison.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: agentlab-results
          path: results
