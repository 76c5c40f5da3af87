package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/host"
)

// loadConfig returns the settings in the file at path. It does not use Open, whose defaults would hide a missing key.
func loadConfig(t *testing.T, path string) ratelimiter.Config {
	t.Helper()
	rl := ratelimiter.New(ratelimiter.WithoutValkeyPeer(),
		ratelimiter.WithConfigSource("limits", path, ratelimiter.WithSourceEnvPrefix("")))
	h := host.New(host.Options{Components: []host.Component{rl}})
	if err := h.Init(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = h.Shutdown(t.Context()) }()
	return rl.Config()
}

func TestSamples_YAMLEqualsJSON(t *testing.T) {
	fromJSON, fromYAML := loadConfig(t, "service-limits.json"), loadConfig(t, "service-limits.yaml")
	if len(fromJSON.Quotas) == 0 || !reflect.DeepEqual(fromJSON, fromYAML) {
		t.Errorf("the JSON gives %+v\nthe YAML gives %+v", fromJSON, fromYAML)
	}
}

// Each recipe's tests run it with its default config files, so every sample that a recipe loads is tested.
func TestSamples_EachIsDefaultOfRecipe(t *testing.T) {
	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); ext != ".json" && ext != ".yaml" || name == "service-limits.yaml" {
			continue
		}
		recipe := strings.TrimSuffix(strings.TrimSuffix(name, ".json"), "-limits")
		source, err := os.ReadFile(filepath.Join("..", "recipes", recipe, "main.go"))
		if err != nil || !strings.Contains(string(source), `"config/`+name+`"`) {
			t.Errorf("recipes/%s/main.go does not load %s (read error: %v)", recipe, name, err)
		}
	}
}
