# Run a suite each night on which the commit is new, and keep its history. Copy to .github/workflows/.
name: Nightly suite
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch: # Runs even if nothing changed.

permissions:
  contents: read
concurrency: agentlab-nightly

jobs:
  suite:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # The runner's database dies with it, so earlier nights are kept as exports.
      - uses: actions/cache/restore@v4
        with:
          path: history
          key: agentlab-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agentlab-history-
      - name: Install Agent Lab
        env:
          # Whatever pip can install it from, such as git+https://HOST/OWNER/agentlab@COMMIT
          SOURCE: ${{ vars.AGENTLAB_SOURCE }}
        run: pip install "agentlab-workbench[browser] @ $SOURCE"

      - name: Run the suite if anything changed
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          SIGNING_KEY: ${{ secrets.AGENTLAB_SIGNING_KEY }}
          SUITE: workspace
          AGENT: agents/app.toml
        run: |
          mkdir -p history
          if [ "$GITHUB_EVENT_NAME" = schedule ] && grep -qsx "$GITHUB_SHA" history/tried; then
            echo "Nothing changed since the last run, so nothing was run."
            exit 0
          fi
          # Only nights that this key signed count as passes.
          : "${SIGNING_KEY:?Set the secret AGENTLAB_SIGNING_KEY}"
          export AGENTLAB_SIGNING_KEY_FILE="$RUNNER_TEMP/signing.key"
          (umask 077 && printf '%s\n' "$SIGNING_KEY" > "$AGENTLAB_SIGNING_KEY_FILE")
          find history -name '*.json' | sort -r | tail -n +21 | xargs -r rm
          find history -name '*.json' -print0 | xargs -0 -r -n 1 agentlab import

          status=0
          agentlab run --suite "$SUITE" --agent "$AGENT" --repeats 1 --max-cost 2 \
            --export "history/$(date -u +%Y%m%dT%H%M%S).json" || status=$?
          # Only a run that was refused is tried again: any other may have spent money.
          [ "$status" -eq 4 ] || echo "$GITHUB_SHA" > history/tried
          agentlab experiment history --suite "$SUITE" | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
          exit "$status"

      - uses: actions/cache/save@v4
        if: always()
        with:
          path: history
          key: agentlab-history-${{ github.run_id }}-${{ github.run_attempt }}
