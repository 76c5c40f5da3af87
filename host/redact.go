package host

import (
	"encoding/json"
	"fmt"
)

// A flag, a file or a component may contain a password. The methods in this file hide them from fmt and from log
// handlers. Since fmt calls no method on an unexported field, a Host also stores such text behind a func or a *string,
// which fmt never dereferences.

// Format prints the names of the host's components, for every verb.
func (h *Host) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "host.Host%v", componentNames(h.listComponents()))
}

// Format prints the options, for every verb, with only the names of the components and the number of Args.
func (o Options) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "host.Options%+v", o.summary())
}

// MarshalJSON encodes the fields that Format prints, for JSON log handlers.
func (o Options) MarshalJSON() ([]byte, error) { return json.Marshal(o.summary()) }

type optionsSummary struct {
	Components                  []string
	Args                        int
	OpsAddress, ShutdownTimeout string
}

func (o Options) summary() optionsSummary {
	return optionsSummary{componentNames(o.Components), len(o.Args), o.OpsAddress, o.ShutdownTimeout.String()}
}

func componentNames(components []Component) []string {
	var names []string
	for _, c := range components {
		if c != nil {
			names = append(names, c.Name())
		}
	}
	return names
}
