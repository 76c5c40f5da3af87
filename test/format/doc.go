// Package format contains only tests. They check that the Go code and the Lua scripts read and write the bytes that
// docs/storage.md specifies, and that they handle corrupt values.
package format
