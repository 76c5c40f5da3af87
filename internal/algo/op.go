package algo

// Kind is the type of an Op. The Lua scripts use the same values.
type Kind uint8

// The kinds of Op. Counters support only the first four.
const (
	Consume     Kind = iota // attempt N units; a denial increments a counter, or triggers a quota's lockout
	Acquire                 // attempt by a waiter; a denial stores nothing but the WaiterPriority
	Peek                    // report whether N units would be allowed
	Reset                   // clear usage and lockouts
	Block                   // ban the key for N ms; 0 lifts the block
	Pause                   // Block, but never shorten an active block
	Refund                  // refund N units of Args.Receipt, or release the permits of Args.Holder
	Charge                  // add N units, even beyond the limit (debt)
	Credit                  // subtract N units, down to zero usage
	Renew                   // grant Args.Holder N permits for another lease, even beyond the limit
	ConsumeUpTo             // Consume as many of N units as remain
	Prefetch                // consume up to N units for later use, but at most a tenth of those remaining
	Inspect                 // Peek, and report the state of every rule
)

// IsAttempt reports whether k consumes units when it is allowed.
func (k Kind) IsAttempt() bool { return k <= Acquire || k == ConsumeUpTo || k == Prefetch }

// ChecksLimit reports whether k produces an allow or deny decision: an attempt, Peek or Inspect.
func (k Kind) ChecksLimit() bool { return k <= Peek || k >= ConsumeUpTo }

// CountsDenials reports whether a denial of k counts as a failed attempt, which can trigger a lockout.
func (k Kind) CountsDenials() bool { return k == Consume || k == ConsumeUpTo }

// Op is one operation on one key.
type Op struct {
	Kind Kind
	// FailOnMissingTTL makes the call fail if it finds a counter with no expiry.
	FailOnMissingTTL bool
	// Shadow prevents a denial of this Op from aborting its transaction.
	Shadow bool
	// WriteTombstone makes an Op that lifts a lockout or block write a tombstone, which invalidates the copies that
	// replicas have cached. Only a shared store needs it.
	WriteTombstone bool
	// Limit and Window describe a counter, for which Rules is nil.
	Limit, Window int64
	Rules         *RuleSet
	N             int64
	Args          *OpArgs // nil for most calls
}

// Equal reports whether op and other are equivalent, so that a batch can merge them.
func (op *Op) Equal(other *Op) bool {
	if *op == *other {
		return true
	}
	if op.Rules == other.Rules {
		return false
	}
	same := *other
	same.Rules = op.Rules
	return *op == same && op.Rules.Equal(other.Rules)
}

// CreatesState reports whether op stores state for a key that has none.
func (op *Op) CreatesState() bool {
	switch op.Kind {
	case Peek, Inspect, Reset, Refund, Credit:
		return false
	}
	return op.N > 0
}

// Cost returns the minimum number of remaining units with which op is allowed.
func (op *Op) Cost() int64 {
	if op.Kind == ConsumeUpTo || op.Kind == Prefetch {
		return 1
	}
	return op.N
}

// OpArgs holds the optional arguments of an Op. It is a separate struct because every call copies and compares its Op.
// It must not be modified after the Op is submitted.
type OpArgs struct {
	Receipt    Receipt        // for Refund
	Holder     int64          // ID of the holder that acquires, renews or releases permits
	Priority   WaiterPriority // for Acquire
	CachedBans Bans           // this replica's cached bans, restored if the store has lost them
}

// Receipt identifies a charge, so that its refund affects no other usage.
type Receipt struct {
	ID uint32 // State.ID at the time of the charge
	At int64
	N  int64 // the units charged
	// Levels holds, for each token bucket rule, Usage.Used after the charge plus the bucket's refund total at that
	// time.
	Levels [MaxRules]int64
}

// WaiterPriority identifies a starved waiter. Other waiters reserve capacity for its cost.
type WaiterPriority struct {
	Waiter int64 // random ID; 0 means no priority
	Waited int64 // time spent waiting; the longest has the highest priority
}

// Bans holds a key's longest lockout and its block.
type Bans struct {
	Lockout Lockout
	Block   Ban
}

// Ban is a lockout or a block. It is active if Left > 0.
type Ban struct {
	// Age is the time since the ban was observed to be active, and Left is the time until it ends.
	Age, Left int64
	// Seen and Until are the observation time and the end time by the store's clock, or NotStored.
	Seen, Until int64
}

// NotStored is the value of Seen and Until in a Ban that was never written to the store.
const NotStored = MaxID

// Lockout is a Ban imposed by the rule with the given Algorithm and Window.
type Lockout struct {
	Ban
	Algorithm Algorithm
	Window    int64
	Length    int64 // total length, if the rule has lockout backoff
}
