package decode

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestInto_AcceptsFormattingVariants(t *testing.T) {
	const cleanJSON = `{
"count": 9007199254740993, "ratio": 0.5, "on": true, "password": " p ", "proxies": ["10.0.0.0/8"],
"quotas": {"Log.in é": {"mode": "off", "rules": [{"limit": 1000, "window": "15m"}]}, "Log": {}, "log": {}}
}`
	const cleanYAML = `count: 9007199254740993
ratio: .5
on: true
password: " p "
proxies: [10.0.0.0/8]
quotas:
  Log.in é:
    mode: off
    rules:
      - limit: 1000
        window: 15m
  Log: {}
  log: {}
`
	want := settings{
		Count: new(int64(9007199254740993)), Ratio: 0.5, On: true, Password: " p ",
		Proxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		Quotas:  map[string]quota{"Log.in é": {new(mode(2)), []rule{{1000, 15 * time.Minute}}}, "Log": {}, "log": {}},
	}
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	edits := map[string]func(string) string{
		"clean":    replace(),
		"bom":      func(s string) string { return "\ufeff" + s },
		"crlf":     replace("\n", "\r\n"),
		"case":     replace("count", "COUNT", "limit", "Limit", "off", "OFF"),
		"quoted":   replace("1000", `"1000"`, "true", `"True"`, "9007199254740993", `"9007199254740993"`),
		"spaces":   replace("1000", `" 1000 "`, "true", `" true"`, `"15m"`, `"15m "`, `"off"`, `" off "`, `"on"`, `"on "`),
		"exponent": replace("1000", "1e3"),
		"comments": replace("{\n", "{ /* a */\n", "{}}\n}", "{},},\n} // end", "on: true", "on: true # why"),
		"nulls":    replace("{\n", `{"budgets": null,`, "on: true", "on: true\nbudgets:\nurl: null"),
		"marker":   replace("count:", "---\ncount:"),
		"merge":    replace("Log: {}", "Log: &base {}", "log: {}", "log: {<<: *base}"),
	}
	for name, edit := range edits {
		for file, clean := range map[string]string{"a.json": cleanJSON, "a.yaml": cleanYAML} {
			if got, err := decodeFile(file, edit(clean)); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %s: got %+v, %v", name, file, got, err)
			}
		}
	}
}

func TestInto_ZeroAndEmptyDifferFromAbsent(t *testing.T) {
	got, err := decodeFile("a.json", `{"count": 0, "budgets": {"enabled": false}, "quotas": {"q": {"mode": "enforce", "rules": []}}}`)
	want := settings{
		Count: new(int64(0)), Budgets: &budgets{Enabled: new(false)}, Quotas: map[string]quota{"q": {new(mode(0)), []rule{}}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestInto_ErrorsNameCauseAndOmitPasswords(t *testing.T) {
	aliasBomb := "a0: &a0 [1, 1]\n"
	for i := range 30 {
		aliasBomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for file, cases := range map[string][]struct{ content, want string }{
		"a.json": {
			{"", "empty"},
			{"\ufeff // nothing", "empty"},
			{"null", "empty"},
			{"[]", "expected an object, got a list"},
			{"{} {}", "line 1: invalid JSON"},
			{`{"on": true`, "unclosed bracket"},
			{"{\n\"on\": true\n\"password\": \"hunter2\"}", "line 3: invalid JSON: unexpected character after object value"},
			{"{\n\"password\": hunter2}", "line 2: invalid JSON: invalid value"},
			{`{"password": "hunter2\q"}`, "backslash"},
			{"{\"password\": \"hunter2\xe9\"}", "UTF-8"},
			{"\ufeff{\"password\": \"hunter2\xe9\"}", "UTF-8"},
			{strings.Repeat("[", 1<<20), "lists and objects"},
			{strings.Repeat("[", maxBrackets) + strings.Repeat("]", maxBrackets), "expected an object"},
			{"{\"on\": true,\n\"ON\": false}", "line 2: on: duplicate key"},
			{`{"quotas": {"q": {}, "q": {}}}`, "quotas.q: duplicate key"},
			{`{"quotas": {"q": null}}`, "quotas.q: expected an object, got null"},
			{`{"quotas": {"a.b": {"rules": [{}, {"limt": 1}]}}}`, `quotas."a.b".rules[1]: unknown key "limt"; valid keys are limit, window`},
			{`{"budgets.enabled": true}`, `unknown key "budgets.enabled"`},
			{`{"budgets": {"window": 60}}`, "budgets.window: expected a duration with a unit"},
			{`{"budgets": {"window": "60"}}`, "expected a duration"},
			{`{"budgets": {"window": "1mo"}}`, "use the calendar algorithm"},
			{`{"budgets": {"window": "200000d"}}`, "at most 292 years"},
			{`{"count": 1.9}`, "count: expected an integer, got a fraction"},
			{`{"count": 9007199254740992.5}`, "fraction"},
			{`{"count": 9223372036854775808}`, "out of range"},
			{`{"count": 1e999999999}`, "expected an integer"},
			{`{"count": ""}`, "expected an integer"},
			{`{"count": true}`, "got a boolean"},
			{`{"count": "hunter2"}`, "expected an integer"},
			{`{"small": 256}`, "out of range"},
			{`{"small": -1}`, "out of range"},
			{`{"ratio": "NaN"}`, "ratio: expected a number"},
			{`{"ratio": 1e999}`, "out of range"},
			{`{"ratio": 1e-999}`, "out of range"},
			{`{"on": 1}`, "expected true or false, got a number"},
			{`{"mode": 1}`, "mode: expected a string, got a number"},
			{`{"mode": "shadw"}`, `mode: "shadw" is not enforce, shadow or off`},
			{`{"url": "redis://u:hunter2@h:x"}`, "url: invalid port"},
			{`{"proxies": "10.0.0.0/8"}`, "expected a list, got a string"},
		},
		"a.yaml": {
			{"", "empty"},
			{"# nothing\n", "empty"},
			{"---\n", "empty"},
			{"~", "empty"},
			{"on: true\n---\non: false", "line 2: a second YAML document"},
			{"on: true\non: false", "line 2: on: duplicate key"},
			{"on: true\n\tcount: 1", "invalid YAML: line 2"},
			{"on: yes", "expected true or false"},
			{"count: 010", "no leading zero"},
			{"count: 0x10", "decimal digits"},
			{"count:", "count: expected an integer, got nothing"},
			{"ratio: .inf", "expected a number"},
			{"ratio: .nan", "expected a number"},
			{"password: 007", "password: expected a string, got a number; put it in quotes"},
			{"password: true", "put it in quotes"},
			{"password: *hunter2", "starts with *"},
			{"password: !hunter2", "starts with !"},
			{"password: &hunter2", "got nothing"},
			{"password: #hunter2", "got nothing"},
			{`password: "hunter2`, "invalid YAML"},
			{"password:hunter2", "expected an object"},
			{"password:hunter2: x", "unknown key"},
			{"{password: a,hunter2}", "a key has no value"},
			{"<<: 1", "expected an object"},
			{"[a]: 1", "plain text"},
			{"proxies: &a [*a]", "nested too deeply"},
			{aliasBomb, "too many values"},
		},
	} {
		for _, c := range cases {
			_, err := decodeFile(file, c.content)
			message := fmt.Sprint(err)
			if !strings.HasPrefix(message, file+": ") || !strings.Contains(message, c.want) || strings.Contains(message, "hunter2") {
				t.Errorf("%s %.60q: got %q, want %q", file, c.content, message, c.want)
			}
		}
	}
}

func FuzzInto_ErrorsNameFile(f *testing.F) {
	f.Add(`{"count": 1, "quotas": {"q": {"mode": "off", "rules": [{"window": "1s"}]}}} // c`)
	f.Add("budgets: &a {enabled: true}\nquotas: {q: {<<: *a}}\nproxies: [10.0.0.0/8]")
	f.Fuzz(func(t *testing.T, content string) {
		for _, file := range []string{"a.json", "a.yaml"} {
			if _, err := decodeFile(file, content); err != nil && !strings.HasPrefix(err.Error(), file+": ") {
				t.Fatal(err)
			}
		}
	})
}
