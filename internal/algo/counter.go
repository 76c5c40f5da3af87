package algo

// Counter is a fixed window that starts at its first call and also counts denied calls.
type Counter struct {
	Count   int64
	Expires int64
}

// Apply runs op at time now and writes the outcome to result, which must be zero.
func (c *Counter) Apply(op *Op, now int64, result *Result) {
	if now >= c.Expires || op.Kind == Reset {
		*c = Counter{}
	}
	if op.Kind.IsAttempt() {
		if c.Count == 0 {
			c.Expires = now + op.Window
		}
		result.Allowed = c.Count < op.Limit
		if result.Allowed || op.Kind == Consume {
			c.Count++
		}
		result.Limit, result.Remaining = op.Limit, max(op.Limit-c.Count, 0)
		if !result.Allowed {
			result.Reason, result.RetryAfter = OverLimit, c.Expires-now
			result.FirstDenial = op.Kind == Consume && c.Count == op.Limit+1
		}
	}
	result.Count, result.ResetIn = c.Count, max(c.Expires-now, 0)
}
