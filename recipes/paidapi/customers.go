package main

import (
	"sync"
	"time"
)

type customer struct {
	id       string
	pro      bool
	contract *contract // nil unless the customer has negotiated a limit
}

type contract struct {
	monthlyLimit  int64
	zone          string
	billingAnchor time.Time // each billing month starts on this day and at this time, in zone
}

// customers is a placeholder for a database table, which would store hashes of the API keys.
type customers struct {
	mu    sync.Mutex
	byKey map[string]*customer
}

func newDemoCustomers() *customers {
	return &customers{byKey: map[string]*customer{
		"demo-free": {id: "customer-1"},
		"demo-pro":  {id: "customer-2", pro: true},
		"demo-contract": {id: "customer-3", contract: &contract{
			monthlyLimit: 2_500_000, zone: "Europe/Berlin", billingAnchor: time.Date(2025, time.March, 17, 9, 0, 0, 0, time.UTC),
		}},
	}}
}

func (t *customers) find(apiKey string) (c customer, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row := t.byKey[apiKey]
	if row == nil {
		return customer{}, false
	}
	return *row, true
}

func (t *customers) upgrade(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range t.byKey {
		if row.id == id {
			row.pro = true
		}
	}
}
