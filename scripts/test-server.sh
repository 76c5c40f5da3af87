#!/usr/bin/env bash
# Prints the path of a server for the tests, installing one if necessary.
#
#   test-server.sh           $RATELIMITER_TEST_SERVER, else a server on PATH, else one of the two below
#   test-server.sh valkey    Valkey: from PATH, else from conda-forge into .tools/
#   test-server.sh debian    Debian's Redis, by apt-get
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

# find_server prints the path of the executable $1, if it exists and is version 7 or later.
find_server() {
	local path
	path=$(command -v "$1") || return 1
	if [[ $("$path" --version) =~ \ v=([0-9]+) ]] && ((BASH_REMATCH[1] >= 7)); then
		[[ $path == /* ]] || path="$PWD/$path"
		echo "$path"
	else
		echo "Ignoring $path: the tests need Valkey, or Redis 7 or later." >&2
		return 1
	fi
}

find_valkey() {
	find_server valkey-server || find_server "$tools/valkey/bin/valkey-server"
}

install_valkey() {
	local installer
	installer=$(command -v micromamba || command -v conda) || return 1
	echo "Installing Valkey from conda-forge into $tools/valkey" >&2
	rm -rf "$tools/valkey"
	"$installer" create --yes --quiet --prefix "$tools/valkey" --override-channels --channel conda-forge 'valkey-server>=8' >&2 &&
		find_server "$tools/valkey/bin/valkey-server"
}

# Debian's redis-server package is a system service plus a symlink to redis-check-rdb, which is in redis-tools.
# Creating the symlink here provides the same server without the service.
install_debian_redis() {
	local program=/usr/bin/redis-check-rdb apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
	if [[ ! -x $program ]]; then
		command -v apt-get >/dev/null || return 1
		if ((EUID != 0)); then
			sudo -n true 2>/dev/null || return 1
			apt=(sudo -n "${apt[@]}")
		fi
		echo "Installing the redis-tools package" >&2
		{ "${apt[@]}" update && "${apt[@]}" install --yes --no-install-recommends redis-tools; } >&2 || return 1
	fi
	mkdir -p "$tools/redis" && ln -sf "$program" "$tools/redis/redis-server" && find_server "$tools/redis/redis-server"
}

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

case "${1:-}" in
valkey)
	find_valkey || install_valkey || fail "Valkey is not on PATH, and neither micromamba nor conda could install it."
	;;
debian)
	install_debian_redis || fail "Could not install Redis 7+ from apt. Run: sudo apt-get install redis-tools"
	;;
"")
	if [[ -n ${RATELIMITER_TEST_SERVER:-} ]]; then
		find_server "$RATELIMITER_TEST_SERVER" || fail "RATELIMITER_TEST_SERVER is not a usable server: $RATELIMITER_TEST_SERVER"
	else
		find_valkey || find_server redis-server || find_server "$tools/redis/redis-server" || install_valkey || install_debian_redis || fail \
			"The tests need valkey-server (8+) or redis-server (7+) on PATH. Install one, then run make test again:" \
			"  macOS:           brew install valkey" \
			"  Debian, Ubuntu:  sudo apt-get install redis-server" \
			"  Fedora:          sudo dnf install valkey" \
			"  conda:           conda install -c conda-forge valkey-server"
	fi
	;;
*)
	fail "usage: $0 [valkey|debian]"
	;;
esac
