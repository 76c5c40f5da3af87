package host

import (
	"context"
	"testing"
)

func TestInit_InvalidComponentsStartNoComponent(t *testing.T) {
	for want, components := range map[string][]Component{
		`two components are named "a"`: {&fakeComponent{name: "a"}, &fakeComponent{name: "a"}},
		`"a" depends on "b"`:           {&fakeComponent{name: "a", dependencies: []string{"b"}}},
		"cycle: b -> c -> b": {
			&fakeComponent{name: "a", dependencies: []string{"b"}}, &fakeComponent{name: "b", dependencies: []string{"c"}}, &fakeComponent{name: "c", dependencies: []string{"b"}},
		},
		"has no name": {&fakeComponent{}},
		"2 is nil":    {nil},
	} {
		var events logRecorder
		h := newTestHost(&fakeComponent{name: "first", events: &events})
		h.Add(components...)
		assertContains(t, h.Init(t.Context()), want)
		assertEqual(t, events.String(), "")
	}
}

func TestGet_DuringInitAndLookupErrors(t *testing.T) {
	a, app := &fakeComponent{name: "a"}, newAppComponent(Source{Name: "app"})
	h := newTestHost(a, app)
	h.Add(&fakeComponent{name: "b", init: func(context.Context) error {
		assertEqual(t, MustGet[*appComponent](h), app)
		got, err := GetByName[*fakeComponent](h, "a")
		assertEqual(t, got, a)
		return err
	}})
	startHost(t, h)
	_, err := Get[*fakeComponent](h)
	assertContains(t, err, `["a" "b"]`, "GetByName")
	_, err = Get[*collectorComponent](h)
	assertContains(t, err, "no component is a *host.collectorComponent")
	_, err = GetByName[*collectorComponent](h, "a")
	assertContains(t, err, "is a *host.fakeComponent, not a *host.collectorComponent")
	_, err = GetByName[*fakeComponent](h, "z")
	assertContains(t, err, `no component is named "z"`)
}
