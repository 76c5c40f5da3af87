package decode

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

type mode int

func (m *mode) UnmarshalText(text []byte) error {
	i := slices.Index([]string{"enforce", "shadow", "off"}, string(text))
	if i < 0 {
		return fmt.Errorf("%q is not enforce, shadow or off", text)
	}
	*m = mode(i)
	return nil
}

type rule struct {
	Limit  int64         `json:"limit"`
	Window time.Duration `json:"window,omitzero"`
}

type quota struct {
	Mode  *mode  `json:"mode,omitempty"`
	Rules []rule `json:"rules"`
}

type budgets struct {
	Enabled *bool          `json:"enabled"`
	Window  *time.Duration `json:"window"`
}

type settings struct {
	Password string           `json:"password"`
	URL      *netip.AddrPort  `json:"url"`
	Count    *int64           `json:"count"`
	Small    uint8            `json:"small"`
	Ratio    float64          `json:"ratio"`
	On       bool             `json:"on"`
	Mode     mode             `json:"mode"`
	Proxies  []netip.Prefix   `json:"proxies"`
	Budgets  *budgets         `json:"budgets"`
	Quotas   map[string]quota `json:"quotas"`
	Skipped  func()           `json:"-"`
}

func decodeFile(name, content string) (settings, error) {
	var s settings
	err := Into(&s, &File{Name: name, Content: content, YAML: strings.HasSuffix(name, ".yaml")})
	return s, err
}
