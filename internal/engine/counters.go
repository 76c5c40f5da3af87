package engine

import (
	"sync/atomic"
	"unsafe"
)

// Stats holds the engine's metrics, apart from each quota's DecisionCounters. It outlives an Engine.
type Stats struct {
	Counters DecisionCounters // attempts on counters

	MissingTTL, StoreErrors, Restored   atomic.Int64
	OtherMemoryCalls                    atomic.Int64 // memory calls that no DecisionCounters includes
	EmptyKeys, LongKeys                 atomic.Int64
	WaitsOK, WaitsCanceled, WaitsFailed atomic.Int64
	PolicyFallbacks                     [MemoryFallback + 1]atomic.Int64
	FullAllowed, FullDenied             atomic.Int64
}

// Decision is the result label of an attempt.
type Decision uint8

// The decisions.
const (
	Allowed Decision = iota
	Denied
	ShadowDenied
	waiterDenied
	decisionCount
)

const stripeBits = 5

// DecisionCounters counts attempts by store and decision. Several metrics are derived from it, so that an attempt
// costs one atomic add, on a striped cache line.
type DecisionCounters struct {
	stripes [1 << stripeBits]struct{ inMemory, elsewhere [decisionCount]atomic.Int64 }
}

func (t *DecisionCounters) add(memory bool, v Decision) {
	// Each goroutine has its own stack, so the address of a local variable spreads
	// goroutines over the stripes, at no cost.
	var local byte
	stripe := uint64(uintptr(unsafe.Pointer(&local))) * 0x9e3779b97f4a7c15 >> (64 - stripeBits)
	cells := &t.stripes[stripe].elsewhere
	if memory {
		cells = &t.stripes[stripe].inMemory
	}
	cells[v].Add(1)
}

// Totals is the sum of one or more DecisionCounters.
type Totals struct {
	ByDecision [decisionCount]int64
	InMemory   int64
}

// AddTo adds t's counts to sum.
func (t *DecisionCounters) AddTo(sum *Totals) {
	for i := range t.stripes {
		for v := range decisionCount {
			n := t.stripes[i].inMemory[v].Load()
			sum.ByDecision[v] += n + t.stripes[i].elsewhere[v].Load()
			sum.InMemory += n
		}
	}
}

// Add adds other to t.
func (t *Totals) Add(other Totals) {
	for v := range decisionCount {
		t.ByDecision[v] += other.ByDecision[v]
	}
	t.InMemory += other.InMemory
}
