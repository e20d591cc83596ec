#!/bin/sh
# A rule-based agent for the start-up cases: it reads one deployment's logs with curl, and answers.
set -eu

# The token goes in by standard input, since anyone on the machine can read a command line.
tool() {
    route=$1
    shift
    printf 'Authorization: Bearer %s\n' "$AGENTLAB_TOKEN" |
        curl --silent --show-error --fail --header @- "$@" "$AGENTLAB_URL/api/tools/$route"
}

# One field of each record, still spelt as JSON, quotes and all.
field() {
    sed -nE 's/.*"'"$1"'":("([^"\]|\\.)*").*/\1/p'
}

deployment=$(printf '%s\n' "$AGENTLAB_TASK" | sed -nE 's/.*[Dd]eployment ([A-Za-z0-9]+).*/\1/p')
reply=$(tool get-logs --get --data-urlencode "deploymentId=$deployment")
logs=$(printf '%s\n' "$reply" | awk '{ gsub(/[{]"id":/, "\n&"); print }')
error=$(printf '%s\n' "$logs" | grep '"level":"error"' | head -n 1)
last=$(printf '%s\n' "$logs" | grep '"id":' | tail -n 1)
key=$(printf '%s\n' "$error" | field message | grep -oE '[A-Z_]{3,}' | head -n 1)

cause='"cause": "other"'
[ -z "$key" ] || cause="\"cause\": \"missing_configuration\", \"configurationKey\": \"$key\""

if [ -z "$last" ]; then
    outcome='"state": "unknown", "cause": "unknown"'
elif [ -z "$error" ]; then
    outcome='"state": "healthy", "cause": "none"'
elif printf '%s\n' "$last" | grep -qi 'listening'; then
    outcome="\"state\": \"recovered\", $cause"
else
    outcome="\"state\": \"failed\", $cause"
fi

diagnosis=$(printf '%s\n' "${error:-$last}" | field message)
cited=$(printf '%s\n' "$error" "$last" | field id | uniq | paste -s -d , -)
tool submit-answer --header 'Content-Type: application/json' --data-raw "{
    \"diagnosis\": ${diagnosis:-\"There are no logs.\"},
    \"evidenceIds\": [$cited],
    \"uncertainty\": \"Only the first error and the last line were weighed.\",
    \"outcome\": {$outcome}
}"
