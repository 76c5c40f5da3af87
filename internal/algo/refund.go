package algo

import "slices"

// refund refunds up to op.N units of the charge that op.Args.Receipt identifies, or releases a holder's permits.
func (d *decision) refund(op *Op, usages []Usage) (changed bool) {
	if op.Rules.LimitsConcurrency() {
		return usages[0].releasePermits(&d.rules[0], op.Args.Holder)
	}
	receipt := &op.Args.Receipt
	if receipt.ID != d.id {
		return false
	}
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		if r.Algorithm == TokenBucket {
			changed = d.refundTokens(i, u, op.N, receipt) || changed
		} else {
			changed = u.refund(r, op.N, receipt.At) || changed
		}
		// A refunded attempt is not a failure, even if its window has ended and no units were refunded.
		if u.Locked != 0 && d.remaining(i, u) >= 1 {
			d.liftLockout(op, r, u)
			changed = true
		}
	}
	return changed
}

// refundTokens refunds up to n tokens of a charge to a token bucket. It excludes the tokens that have refilled since
// the charge, because they may have been consumed again.
//
// Tokens refill in FIFO order. For example, if Used was 7 after a charge of 3, and 5 tokens have refilled, 2 tokens of
// the charge are outstanding. Refunding an older charge advances them in that order, as a refill does. Only the total
// of all refunds is stored, so every refund is assumed to be of an older charge. That can underestimate, so a lower
// bound applies: the charge minus all tokens refilled since is always outstanding.
func (d *decision) refundTokens(rule int, u *Usage, n int64, receipt *Receipt) bool {
	r := &d.rules[rule]
	minRefilled, maxRefilled := u.refilledIn(r, max(d.now-receipt.At, 0))
	outstanding := receipt.N - minRefilled
	if refunded := d.refundTotal(u); refunded < MaxUsed {
		outstanding = max(outstanding, receipt.Levels[rule]-refunded-maxRefilled)
	}
	outstanding = min(outstanding, u.Used)
	if receipt.At < u.Start || outstanding <= 0 {
		return false
	}
	if n >= outstanding {
		// The partially refilled token is refunded too, so its fraction must not carry over to later tokens.
		n, u.Extra = outstanding, 0
	}
	d.returnTokens(r, u, n)
	return true
}

// refundTotal returns the total number of tokens refunded to the token bucket u.
func (d *decision) refundTotal(u *Usage) int64 {
	if total := d.findMetadata(RefundTotalKind, u.Window); total != nil {
		return total.Values[refundTotalTokens]
	}
	return 0
}

func (d *decision) returnTokens(r *Rule, u *Usage, n int64) {
	u.Used -= n
	u.updateExpiry(r)
	if u.Until > 0 {
		total := d.findOrAddMetadata(RefundTotalKind, u.Window)
		total.Until, total.Values[refundTotalTokens] = u.Until, min(total.Values[refundTotalTokens]+n, MaxUsed)
	}
}

// credit subtracts n units from the usage of every rule, newest first.
func (d *decision) credit(n int64, usages []Usage) (changed bool) {
	for i := range usages {
		u, r := &usages[i], &d.rules[i]
		if u.Until == 0 {
			continue
		}
		changed = true
		credited := min(n, u.Used)
		switch u.Algorithm {
		case TokenBucket:
			d.returnTokens(r, u, credited)
			continue
		case SlidingWindow:
			u.Extra -= min(n-credited, u.Extra)
		case SlidingLog:
			u.removeNewest(credited)
		}
		u.Used -= credited
		u.updateExpiry(r)
	}
	return changed
}

// removeNewest removes n units from the end of u.Log, which must contain at least n.
func (u *Usage) removeNewest(n int64) {
	for n > 0 {
		last := &u.Log[len(u.Log)-1]
		removed := min(n, last.N)
		n, last.N = n-removed, last.N-removed
		if last.N == 0 {
			u.Log = u.Log[:len(u.Log)-1]
		}
	}
}

// refund subtracts up to n units that were charged at chargedAt from a window or a log, unless their window has ended.
// It reports whether it subtracted any.
func (u *Usage) refund(r *Rule, n, chargedAt int64) bool {
	switch {
	case u.Algorithm == SlidingLog:
		i := slices.IndexFunc(u.Log, func(e LogEntry) bool { return e.At == chargedAt })
		if i < 0 {
			return false
		}
		n = min(n, u.Log[i].N)
		u.Used -= n
		u.Log[i].N -= n
		if u.Log[i].N == 0 {
			u.Log = slices.Delete(u.Log, i, i+1)
		}
	case chargedAt >= u.Start:
		n = min(n, u.Used)
		u.Used -= n
	case u.Algorithm == SlidingWindow && chargedAt >= u.Start-u.Window:
		n = min(n, u.Extra)
		u.Extra -= n
	default:
		return false
	}
	if n > 0 {
		u.updateExpiry(r)
	}
	return n > 0
}
