//go:build linux || darwin

package clientip_test

import (
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"unsafe"
)

// The first MiB of the header is mapped with PROT_NONE, so reading it causes a segmentation fault.
func TestHops_ReadsOnlyConsumedEntries(t *testing.T) {
	const forgedSize = 1 << 20
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	for rfc7239, hops := range twoHopSuffixes {
		// The parser scans up to maxEntryLength bytes for a separator, so those must be readable.
		tail := strings.Repeat("x", 128) + hops
		header, err := syscall.Mmap(-1, 0, forgedSize+len(tail), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = syscall.Munmap(header) })
		copy(header[forgedSize:], tail)
		if err := syscall.Mprotect(header[:forgedSize], syscall.PROT_NONE); err != nil {
			t.Fatal(err)
		}

		lines := []string{unsafe.String(&header[0], forgedSize), unsafe.String(&header[0], len(header))}
		if got := readSecondHop(lines, rfc7239); got.String() != "203.0.113.9" {
			t.Errorf("rfc7239=%v: got %v, want 203.0.113.9", rfc7239, got)
		}
		if allocs := testing.AllocsPerRun(10, func() { readSecondHop(lines, rfc7239) }); allocs != 0 {
			t.Errorf("rfc7239=%v: got %v allocations, want 0", rfc7239, allocs)
		}
	}
}
