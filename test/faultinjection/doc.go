// Package faultinjection contains only the tests of docs/failure.md: they kill, suspend, demote and disconnect real
// servers while the public API is under load.
package faultinjection
