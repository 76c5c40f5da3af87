#!/usr/bin/env bash
# Runs go test with these arguments, and fails if any test was skipped.
# Only -v reports skips, so each package's output is buffered, and printed only after a failure or a skip.
set -euo pipefail

go test "$@" -v | awk '
	/^ *--- SKIP/ { skipped = skipped "\n" $0; has_skip = 1 }
	/^(ok|\?) +\t/ { if (has_skip) printf "%s", buffer; print; fflush(); buffer = ""; has_skip = 0; next }
	/^FAIL\t/ { print buffer $0; fflush(); buffer = ""; has_skip = 0; next }
	!/^ *--- PASS|^=== (PAUSE|CONT)/ { buffer = buffer $0 "\n" }
	END {
		printf "%s", buffer
		if (skipped) { print "FAIL: no test may be skipped" skipped; exit 1 }
	}'
