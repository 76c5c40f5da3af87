package httplimit

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/ratelimiter/ratelimiter/internal/engine"
)

// Stacked middlewares share one set of headers, which describe the most restrictive limit: the one with the fewest
// remaining requests of the same cost. An inner middleware parses an outer one's remaining units from the headers, but
// those omit the request's cost. So a middleware whose cost is greater than 1 stores it in the context.

// costKey is the context key of a style's requestCost.
type costKey struct{ style Style }

// requestCost is an outer middleware's cost. It applies only while the headers' remaining units equal remaining.
type requestCost struct{ remaining, cost int64 }

// WithCost returns a context that passes v's cost to inner middlewares. Call it after Set has returned true for v.
func (style Style) WithCost(ctx context.Context, v engine.ChargeView) context.Context {
	if v.Request.Op.N == 1 {
		return ctx
	}
	return context.WithValue(ctx, costKey{style}, requestCost{v.Outcome.Remaining, v.Request.Op.N})
}

// countOuterRemainingRequests returns the number of further requests allowed by the limit that an outer middleware
// wrote to header.
func (style Style) countOuterRemainingRequests(ctx context.Context, header string) int64 {
	remaining := parseRemaining(header)
	outer, found := ctx.Value(costKey{style}).(requestCost)
	if found && outer.remaining == remaining {
		return remaining / outer.cost
	}
	return remaining
}

// parseRemaining parses the remaining units from a header value that Set wrote. It returns math.MaxInt64, meaning
// unlimited, for any other value.
func parseRemaining(value string) int64 {
	if i := strings.LastIndex(value, ";r="); i >= 0 {
		value, _, _ = strings.Cut(value[i+len(";r="):], ";")
	}
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n
	}
	return math.MaxInt64
}
