package host

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Component is a part of a program that a Host starts and stops. It may also implement Dependent, Runner,
// HealthChecker, Configurable and prometheus.Collector.
type Component interface {
	// Name is unique within a host.
	Name() string
	// Init runs after the Init of every dependency. If it fails, Shutdown is not called.
	Init(context.Context, *Host) error
	// Shutdown runs before the Shutdown of every dependency.
	Shutdown(context.Context) error
}

// Dependent is a component that names the components that must start before it and stop after it.
type Dependent interface {
	GetDependencies() []string
}

// Runner is a component with a long-running task. Run must return once its context is done; the component's Shutdown
// is called after that. An error stops the host, and nil does not.
type Runner interface {
	Run(context.Context) error
}

// HealthChecker is a component whose health is reported by /healthz and /readyz.
type HealthChecker interface {
	Health(context.Context) error
}

// Configurable is a component with settings. It declares them with AddSource, and receives a new *T for each source
// before any component's Init and at each reload. Calls never overlap. If OnConfigReload returns an error, it must
// keep the previous settings.
type Configurable interface {
	RegisterConfigSources(*Config) error
	OnConfigReload(source string, cfg any) error
}

// Get returns the only component of type T. During Init, only declared dependencies are guaranteed to have started.
func Get[T Component](h *Host) (T, error) {
	var (
		found, zero T
		names       []string
	)
	for _, c := range h.listComponents() {
		if t, ok := c.(T); ok {
			found, names = t, append(names, c.Name())
		}
	}
	switch len(names) {
	case 0:
		return zero, fmt.Errorf("host: no component is a %v", reflect.TypeFor[T]())
	case 1:
		return found, nil
	}
	return zero, fmt.Errorf("host: components %q are each a %v; use GetByName", names, reflect.TypeFor[T]())
}

// GetByName returns the component of that name, which must be a T.
func GetByName[T Component](h *Host, name string) (T, error) {
	var zero T
	for _, c := range h.listComponents() {
		if c == nil || c.Name() != name {
			continue
		}
		if t, ok := c.(T); ok {
			return t, nil
		}
		return zero, fmt.Errorf("host: component %q is a %T, not a %v", name, c, reflect.TypeFor[T]())
	}
	return zero, fmt.Errorf("host: no component is named %q", name)
}

// MustGet is like Get, but panics on an error.
func MustGet[T Component](h *Host) T {
	c, err := Get[T](h)
	if err != nil {
		panic(err)
	}
	return c
}

// sortByDependencies sorts components topologically: each follows its dependencies, and otherwise the order is kept.
func sortByDependencies(components []Component) ([]Component, error) {
	byName := make(map[string]Component, len(components))
	for i, c := range components {
		switch {
		case c == nil:
			return nil, fmt.Errorf("component %d is nil", i+1)
		case c.Name() == "":
			return nil, fmt.Errorf("component %d (%T) has no name", i+1, c)
		case byName[c.Name()] != nil:
			return nil, fmt.Errorf("two components are named %q", c.Name())
		}
		byName[c.Name()] = c
	}

	var order []Component
	visited := map[string]bool{}
	var visit func(name string, path []string) error
	visit = func(name string, path []string) error {
		if visited[name] {
			return nil
		}
		if i := slices.Index(path, name); i >= 0 {
			return errors.New("dependency cycle: " + strings.Join(append(path[i:], name), " -> "))
		}
		if d, ok := byName[name].(Dependent); ok {
			for _, dep := range d.GetDependencies() {
				if byName[dep] == nil {
					return fmt.Errorf("component %q depends on %q, which was not added", name, dep)
				}
				if err := visit(dep, append(path, name)); err != nil {
					return err
				}
			}
		}
		visited[name] = true
		order = append(order, byName[name])
		return nil
	}
	for _, c := range components {
		if err := visit(c.Name(), nil); err != nil {
			return nil, err
		}
	}
	return order, nil
}
