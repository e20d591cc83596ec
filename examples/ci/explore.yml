# Explore a pull request's agent, and gate it against its base branch. Copy to .github/workflows/.
name: Explore the agent
on: pull_request

permissions:
  contents: read

jobs:
  explore:
    runs-on: ubuntu-latest
    env:
      AGENT: support # What `agentlab init` named the agent and its case.
      BUDGET: 5 # In USD. Delete this line if the agent has no [tap], since its cost is then unknown.
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # @git: reads the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the agent's packages
        run: pip install -r requirements.txt
      - name: Install Agent Lab, apart from them
        env:
          # A wheel's address, or git+https://HOST/OWNER/REPOSITORY@COMMIT
          SOURCE: ${{ vars.AGENTLAB_SOURCE }}
        run: pipx install "$SOURCE"

      - name: Explore
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          mkdir -p results
          agentlab key show > results/lab.pub
          # exec, so that cancelling the job reaches the command and it writes its reports.
          exec agentlab explore "$AGENT" --agent "$AGENT" ${BUDGET:+--max-cost "$BUDGET"} \
            --markdown results/explored.md --html results/explored.html \
            --export results/explored.json

      - name: Gate on the pinned findings
        if: ${{ !cancelled() }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          grep -rqs '"pinned"' scenarios || exit 0 # Nothing is pinned yet.
          exec agentlab compare "$AGENT@git:$BASE" "$AGENT" --suite pinned \
            ${BUDGET:+--max-cost "$BUDGET"} \
            --fail-on worse --markdown results/gate.md --export results/gate.json

      - name: Summarise
        if: always()
        run: find results -name '*.md' -exec cat {} + >> "$GITHUB_STEP_SUMMARY"

      # The runner's database dies with it, so this is the only copy of the evidence.
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: agentlab-results
          path: results
