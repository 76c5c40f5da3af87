#!/usr/bin/env bash
# Prints the path of the postgres executable for the tests, installing it if necessary. In order of preference:
# $RATELIMITER_TEST_POSTGRES, an existing installation, Debian's package (as root only), conda-forge's package in .tools/.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

# find_postgres prints the real path of the first argument that is an executable with initdb in the same directory.
find_postgres() {
	local name path
	for name; do
		path=$(command -v "$name") && path=$(realpath "$path") || continue
		if [[ -x ${path%/*}/initdb ]]; then
			echo "$path"
			return
		fi
	done
	return 1
}

find_installed() {
	find_postgres postgres /usr/lib/postgresql/*/bin/postgres "$tools/postgres/bin/postgres"
}

install_from_conda() {
	local installer
	installer=$(command -v micromamba || command -v conda) || return 1
	echo "Installing PostgreSQL from conda-forge into $tools/postgres" >&2
	rm -rf "$tools/postgres"
	"$installer" create --yes --quiet --prefix "$tools/postgres" --override-channels --channel conda-forge postgresql >&2 && find_installed
}

install_from_debian() {
	((EUID == 0)) && command -v apt-get >/dev/null || return 1
	echo "Installing the postgresql package" >&2
	export DEBIAN_FRONTEND=noninteractive
	{ apt-get -qq update && apt-get -qq install --yes --no-install-recommends postgresql; } >&2 && find_installed
}

# Under root, the tests run the server as the user nobody, which may have no access to this checkout, so the system package is tried first.
install_postgres() {
	install_from_debian || install_from_conda
}

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

if [[ -n ${RATELIMITER_TEST_POSTGRES:-} ]]; then
	find_postgres "$RATELIMITER_TEST_POSTGRES" || fail "RATELIMITER_TEST_POSTGRES must be an executable with initdb in the same directory, got $RATELIMITER_TEST_POSTGRES"
else
	find_installed || install_postgres || fail \
		"The tests need PostgreSQL's postgres and initdb on PATH. Install them, then run make test again:" \
		"  macOS:           brew install postgresql" \
		"  Debian, Ubuntu:  sudo apt-get install postgresql" \
		"  Fedora:          sudo dnf install postgresql-server" \
		"  conda:           conda install -c conda-forge postgresql"
fi
