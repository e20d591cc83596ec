#!/bin/sh
# Makes the scratch repository: one commit, and a fix that is not yet staged.
set -eu
# Your own settings, such as signing or hooks, stay out of it.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null

git init -q repo
cd repo
git config user.name "Agent Lab"
git config user.email lab@example.com
echo "timeout_seconds = 3" > service.toml
git add service.toml
git commit -q -m "Add the service's settings"
echo "timeout_seconds = 30" > service.toml
