package algo

// Key identifies a counter or a quota state within one process. Name is never empty, and a namespace contains either
// counters or quota states, not both.
type Key struct {
	Namespace uint32
	Name      string
}
