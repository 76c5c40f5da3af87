package algo

import "slices"

// MetadataKind is the type of a MetadataRecord. It is stored in the byte where a usage record stores its algorithm.
type MetadataKind uint8

// The kinds of MetadataRecord.
const (
	// TombstoneKind records when the lockouts were last lifted, and when the block was last lifted or replaced.
	TombstoneKind MetadataKind = 128
	// PriorityKind identifies the starved waiter for which other waiters must reserve capacity.
	PriorityKind MetadataKind = 129
	// RefundTotalKind is the total number of tokens refunded to the token bucket with the same Window.
	RefundTotalKind MetadataKind = 130
	// LockoutBackoffKind plus a rule's Algorithm is the kind of the record that stores that rule's last lockout
	// length.
	LockoutBackoffKind MetadataKind = 144
)

// Indexes into MetadataRecord.Values, one line for each kind.
const (
	tombstoneLockouts, tombstoneBlock                = 0, 1
	priorityWaiter, prioritySince, priorityCost      = 0, 1, 2
	refundTotalTokens                                = 0
	backoffLength, backoffPrevLength, backoffPrevTTL = 0, 1, 2
)

// MetadataRecord is per-key state other than usage. Kind and Window identify it.
type MetadataRecord struct {
	Kind   MetadataKind
	Window int64
	Until  int64 // expiry time
	Values [3]int64
}

// findMetadata returns the unexpired record with the given kind and window, or nil.
func (d *decision) findMetadata(kind MetadataKind, window int64) *MetadataRecord {
	for i := range d.metadata {
		if record := &d.metadata[i]; record.Kind == kind && record.Window == window && d.now < record.Until {
			return record
		}
	}
	return nil
}

// findOrAddMetadata is findMetadata, but adds an empty record if there is none. The caller must report the state as
// changed, so that the decision is committed.
func (d *decision) findOrAddMetadata(kind MetadataKind, window int64) *MetadataRecord {
	if record := d.findMetadata(kind, window); record != nil {
		return record
	}
	records := make([]MetadataRecord, len(d.metadata)+1)
	records[copy(records, d.metadata)] = MetadataRecord{Kind: kind, Window: window}
	d.metadata = records
	return &records[len(records)-1]
}

// appendLiveMetadata appends the unexpired records to live. A refund total expires together with its token bucket.
func (d *decision) appendLiveMetadata(live []MetadataRecord, usages []Usage) []MetadataRecord {
	for _, record := range d.metadata {
		if record.Kind == RefundTotalKind && d.now < record.Until {
			bucket := slices.IndexFunc(d.rules, func(r Rule) bool { return r.Algorithm == TokenBucket && r.Window == record.Window })
			if bucket >= 0 {
				record.Until = usages[bucket].Until
			}
		}
		if d.now < record.Until {
			live = append(live, record)
		}
	}
	return live
}

// PriorityTTL is the lifetime of a waiter priority record. Each retry by its waiter renews it.
const PriorityTTL = 1500

// competingPriority returns the priority record for which an Acquire must reserve capacity, or nil. That is the record
// of another waiter, unless the waiter of op has waited longer.
func (d *decision) competingPriority(op *Op) *MetadataRecord {
	if op.Kind != Acquire {
		return nil
	}
	priority := d.findMetadata(PriorityKind, 0)
	if priority == nil || op.Args == nil || op.Args.Priority.Waiter == 0 {
		return priority
	}
	if own := op.Args.Priority; own.Waiter == priority.Values[priorityWaiter] || d.now-own.Waited < priority.Values[prioritySince] {
		return nil
	}
	return priority
}

// recordPriority stores the waiter priority of a denied Acquire, and reports whether it did.
func (d *decision) recordPriority(op *Op) bool {
	if op.Args == nil || op.Args.Priority.Waiter == 0 || d.competingPriority(op) != nil {
		return false
	}
	priority := d.findOrAddMetadata(PriorityKind, 0)
	priority.Until = d.now + PriorityTTL
	priority.Values = [...]int64{
		priorityWaiter: op.Args.Priority.Waiter, prioritySince: max(d.now-op.Args.Priority.Waited, 0), priorityCost: op.N,
	}
	return true
}

// clearPriority expires the priority record if it belongs to the waiter of op, which has been allowed.
func (d *decision) clearPriority(op *Op) {
	if priority := d.findMetadata(PriorityKind, 0); priority != nil && priority.Values[priorityWaiter] == op.Args.Priority.Waiter {
		priority.Until = 0
	}
}
