#!/bin/sh
# Ask HolmesGPT the task once. Its log goes to stderr, and its conclusion alone to stdout.
set -eu

# A home of its own keeps ~/.kube and ~/.holmes from it, and one run's cache from the next.
HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
trap 'exit 143' TERM
export HOME ENABLE_TELEMETRY=false ROBUSTA_AI=false
# LiteLLM otherwise downloads these lists.
export LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True

# The newer toolset for pod logs runs kubectl even when it is switched off.
export USE_LEGACY_KUBERNETES_LOGS=true

# Only the interactive mode looks for a newer version.
holmes ask --config config.yaml --no-interactive --no-echo \
    --json-output-file "$HOME/result.json" "$@" -- "$AGENTLAB_TASK" >&2
python3 -c 'import json, sys; print(json.load(sys.stdin)["result"] or "")' <"$HOME/result.json"
