#!/usr/bin/env bash
# Runs a command in an environment where Go resolves this project's modules from a local git repository.
#
#   with-local-module.sh REPOSITORY MODULE_CACHE COMMAND [ARGUMENT...]
#
# Both paths are absolute. MODULE_CACHE replaces the user's module cache, so that no unpublished version is stored there.
# Third-party modules are copied from the user's cache, which must already have them: Go makes no network request.
set -euo pipefail

if (($# < 3)); then
	echo "usage: $0 REPOSITORY MODULE_CACHE COMMAND [ARGUMENT...]" >&2
	exit 2
fi
repository=$1 module_cache=$2
shift 2

project_directory=$(dirname "$0")/..
root_module=$(GOWORK=off go list -C "$project_directory" -m)
user_module_cache=$(go env GOMODCACHE)
go_root=$(go env -C "$project_directory" GOROOT)

# A toolchain that Go selected by itself is in the user's module cache, and cannot be downloaded again from here.
export PATH=$go_root/bin:$PATH GOTOOLCHAIN=local GOWORK=off
# GOPRIVATE is not sufficient: Go also queries the proxy for the prefixes of a module path, which GOPRIVATE does not match.
export GOPROXY=file://$user_module_cache/cache/download GOSUMDB=off
export GOPRIVATE=$root_module GONOPROXY=$root_module GOVCS=private:git
# -modcacherw lets rm delete MODULE_CACHE. -trimpath keeps its path out of the build cache's keys, so later runs reuse them.
export GOMODCACHE=$module_cache GOFLAGS='-modcacherw -trimpath'

# shellcheck disable=SC2046 # one word for each variable
unset $(git rev-parse --local-env-vars)
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$repository.insteadOf GIT_CONFIG_VALUE_0=https://$root_module

exec "$@"
