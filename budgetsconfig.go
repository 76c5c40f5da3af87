package ratelimiter

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ratelimiter/ratelimiter/internal/algo"
)

// BudgetsConfig is the budgets section of a [Config]. Each budget is a fixed window.
type BudgetsConfig struct {
	// Enabled turns the budgets on. The default is false.
	Enabled *bool `json:"enabled,omitzero"`
	// Window is the window of every budget. The default is one minute.
	Window *time.Duration `json:"window,omitzero"`
	// PerSubject is the limit for each subject. The default is 600. 0 disables this budget, so that every request is
	// charged to its address's budget.
	PerSubject *int64 `json:"per_subject,omitzero"`
	// PerAddress is the limit for each client address, and must be positive. The default is 300.
	PerAddress *int64 `json:"per_address,omitzero"`
	// Process is the total limit for all requests except health probes. On a shared store it applies across all
	// replicas. The default, 0, disables it.
	Process *int64 `json:"process,omitzero"`
	// OnStoreError is required if Enabled is true.
	OnStoreError StorageErrorPolicy `json:"on_store_error,omitzero"`
}

// The names of the quotas that implement the budgets.
const (
	subjectBudget          = "budgets.per_subject"
	addressBudget          = "budgets.per_address"
	processBudget          = "budgets.process"
	subjectPreflightBudget = "budgets.preflights_per_subject"
	addressPreflightBudget = "budgets.preflights_per_address"
	exemptBudget           = "budgets.exempt_per_address"
)

var budgetQuotas = [...]string{subjectBudget, addressBudget, processBudget, subjectPreflightBudget, addressPreflightBudget, exemptBudget}

func defaultBudgets() BudgetsConfig {
	return BudgetsConfig{
		Enabled: new(false), Window: new(time.Minute),
		PerSubject: new(int64(600)), PerAddress: new(int64(300)), Process: new(int64(0)),
	}
}

// buildEntries validates b, and returns a quota entry for each enabled budget.
func (b BudgetsConfig) buildEntries(memoryFallback bool) (map[string]QuotaEntry, error) {
	err := cmp.Or(
		wrapFieldError("window", checkDuration(*b.Window)),
		wrapFieldError("per_subject", checkRange(*b.PerSubject, 0, algo.MaxLimit)),
		wrapFieldError("per_address", checkRange(*b.PerAddress, 1, algo.MaxLimit)),
		wrapFieldError("process", checkRange(*b.Process, 0, algo.MaxLimit)),
	)
	processTooLow := *b.Process > 0 && *b.Process < max(*b.PerSubject, *b.PerAddress)
	if err == nil && processTooLow {
		err = fmt.Errorf("process: must be 0, or at least per_subject (%d) and per_address (%d), got %d", *b.PerSubject, *b.PerAddress, *b.Process)
	}
	entries := map[string]QuotaEntry{}
	if !*b.Enabled {
		return entries, err
	}
	for name, limit := range b.limitsByQuota() {
		if limit > 0 {
			entries[name] = QuotaEntry{
				Rules: []Rule{{Limit: limit, Window: *b.Window}}, OnStoreError: b.OnStoreError, Mode: new(Enforce),
			}
		}
	}
	return entries, cmp.Or(err, wrapFieldError("on_store_error", b.OnStoreError.check(memoryFallback)))
}

// limitsByQuota returns each budget quota's limit, which is 0 or absent if the budget is disabled.
func (b BudgetsConfig) limitsByQuota() map[string]int64 {
	limits := map[string]int64{
		subjectBudget: *b.PerSubject, subjectPreflightBudget: *b.PerSubject,
		addressBudget: *b.PerAddress, addressPreflightBudget: *b.PerAddress,
		processBudget: *b.Process,
	}
	if *b.Process > 0 {
		// Without this limit, one address could exhaust the process budget with exempt requests.
		limits[exemptBudget] = max(*b.Process/10, *b.PerAddress)
	}
	return limits
}
