package valkeypeer

import (
	"reflect"
	"testing"
)

func TestOverlay_CopiesEveryField(t *testing.T) {
	for field := range reflect.TypeFor[Config]().Fields() {
		var top Config
		value := reflect.ValueOf(&top).Elem().FieldByIndex(field.Index)
		if value.Kind() == reflect.Pointer {
			value.Set(reflect.New(field.Type.Elem()))
			value = value.Elem()
		}
		switch value.Kind() {
		case reflect.String:
			value.SetString("x")
		case reflect.Float64:
			value.SetFloat(1)
		}
		if (Config{}).overlay(top) != top || top.overlay(Config{}) != top {
			t.Errorf("overlay loses %s", field.Name)
		}
	}
}

func TestConfig_PrecedenceOfSourceConfigAndOptions(t *testing.T) {
	p := New(WithConfig(Config{KeyPrefix: "config"}), WithKeyPrefix("option"), WithAddress("a"))
	mustSucceed(t, p.OnConfigReload("valkey", &Config{KeyPrefix: "source:", URL: new("valkey://b")}))
	if got := p.Key("k"); got != "source:k" {
		t.Errorf("Key = %q", got)
	}
	mustSucceed(t, p.OnConfigReload("valkey", &Config{}))
	assertError(t, p.OnConfigReload("valkey", &Config{KeyPrefix: "{"}), "key_prefix")
	assertError(t, p.OnConfigReload("valkey", Config{Password: new(secret)}), "*valkeypeer.Config")
	if got := p.Key("k"); got != "config:k" {
		t.Errorf("Key after the source dropped key_prefix = %q", got)
	}
}
