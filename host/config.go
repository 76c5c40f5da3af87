package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/ratelimiter/ratelimiter/host/internal/decode"
	"github.com/ratelimiter/ratelimiter/internal/errcontext"
)

// Format is a config file's syntax. "" selects it by file extension: YAML for .yaml and .yml, otherwise JSON.
type Format string

// The formats of a config file.
const (
	FormatJSON Format = "json"
	FormatYAML Format = "yaml"
)

// Source specifies where one struct of settings is loaded from. Flags override the environment, which overrides the
// file.
type Source struct {
	// Name determines the flags (--<name> PATH, --<name>.<key>) and the default EnvPrefix.
	Name string
	// Path is the config file's path; "" for no file. The flag --<name> overrides it.
	Path   string
	Format Format
	// EnvPrefix is the prefix of each environment variable's name; a trailing _ is optional. The default is Name in
	// upper case, with - replaced by _.
	EnvPrefix string
	// NoEnv ignores the environment.
	NoEnv bool
	// OnError, if set, is called when a reload fails to read or decode the source. OnConfigReload is then not called.
	OnError func(error)
}

// Config collects the sources that a component declares in RegisterConfigSources.
type Config struct {
	sources []*source
	closed  bool
}

var (
	sourceNamePattern = regexp.MustCompile(`^\w[\w.-]*$`)
	envNameReplacer   = strings.NewReplacer("-", "_", ".", "_")
)

// AddSource declares a source whose settings are the struct T. Each load passes OnConfigReload a new *T in which the
// fields of absent keys are zero.
//
// Every exported field needs a json tag. Fields may be bools, numbers, strings, time.Durations, time.Times and
// encoding.TextUnmarshalers, and structs, pointers, slices and string-keyed maps of these.
func AddSource[T any](c *Config, s Source) error {
	switch {
	case c == nil || c.closed:
		return fmt.Errorf("config source %q: AddSource must be called from RegisterConfigSources", s.Name)
	case !sourceNamePattern.MatchString(s.Name):
		return fmt.Errorf("config source %q: Name must consist of letters, digits and _, with - or . allowed after the first character", s.Name)
	case s.Format != "" && s.Format != FormatJSON && s.Format != FormatYAML:
		return fmt.Errorf("config source %q: Format must be json or yaml, got %q", s.Name, s.Format)
	}
	keys, err := decode.Keys(reflect.TypeFor[T]())
	if err != nil {
		return fmt.Errorf("config source %q: %w", s.Name, err)
	}
	c.sources = append(c.sources, &source{
		Source: s, keys: keys, flags: map[string]*string{}, newValue: func() any { return new(T) },
	})
	return nil
}

// source is a declared Source. After Init, Host.reloadMu guards lastLoaded.
type source struct {
	Source
	owner      Configurable
	keys       []decode.Key
	flags      map[string]*string // command-line values, by key path
	newValue   func() any
	lastLoaded fileSnapshot // updated even if the load fails
}

// fileSnapshot is the result of reading a file: its content, or the error.
type fileSnapshot struct {
	content *string // never nil; a pointer, so that fmt cannot print a password in the file
	err     error
}

func (f fileSnapshot) equal(other fileSnapshot) bool {
	return *f.content == *other.content && fmt.Sprint(f.err) == fmt.Sprint(other.err)
}

func (s *source) read() fileSnapshot {
	if s.Path == "" {
		return fileSnapshot{content: new("")}
	}
	content, err := decode.ReadFile(s.Path)
	return fileSnapshot{&content, err}
}

// load decodes the file, then the environment, then the flags into a new value.
func (s *source) load(snapshot fileSnapshot) (any, error) {
	s.lastLoaded = snapshot
	if snapshot.err != nil {
		return nil, snapshot.err
	}
	var file *decode.File
	if s.Path != "" {
		file = &decode.File{Name: s.Path, Content: *snapshot.content, YAML: s.isYAML()}
	}
	var env, flags []decode.Override
	for _, key := range s.keys {
		if name := s.envName(key); !s.NoEnv && os.Getenv(name) != "" {
			env = append(env, decode.Override{Key: key, Origin: "variable " + name, Text: os.Getenv(name)})
		}
		if text, ok := s.flags[key.Path]; ok {
			flags = append(flags, decode.Override{Key: key, Origin: "flag --" + s.flagName(key), Text: *text})
		}
	}
	value := s.newValue()
	return value, decode.Into(value, file, env, flags)
}

// apply passes value to the owner's OnConfigReload, and prefixes an error with the file's path.
func (s *source) apply(value any) error {
	err := s.owner.OnConfigReload(s.Name, value)
	if err != nil && s.Path != "" {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	return err
}

func (s *source) isYAML() bool {
	ext := strings.ToLower(filepath.Ext(s.Path))
	return s.Format == FormatYAML || s.Format == "" && (ext == ".yaml" || ext == ".yml")
}

func (s *source) envName(key decode.Key) string {
	toEnvCase := func(name string) string { return strings.ToUpper(envNameReplacer.Replace(name)) }
	return strings.TrimSuffix(cmp.Or(s.EnvPrefix, toEnvCase(s.Name)), "_") + "_" + toEnvCase(key.Path)
}

func (s *source) flagName(key decode.Key) string { return s.Name + "." + key.Path }

// configure collects the sources, parses the flags and passes every owner its initial settings.
func (h *Host) configure(order []Component) error {
	if err := h.registerSources("the logs", h.logs); err != nil {
		return err
	}
	for _, c := range order {
		switch owner := c.(type) {
		case Configurable:
			if err := h.registerSources(c.Name(), owner); err != nil {
				return err
			}
		case interface{ RegisterConfigSources(*Config) error }:
			return fmt.Errorf("component %q has RegisterConfigSources but no OnConfigReload(string, any) error", c.Name())
		}
	}
	if err := h.parseFlags(); err != nil {
		return err
	}
	var errs []error
	for _, s := range h.sources {
		value, err := s.load(s.read())
		if err == nil {
			err = s.apply(value)
		}
		if err != nil {
			errs = append(errs, errcontext.Prefix(fmt.Sprintf("config source %q", s.Name), err))
		}
		h.recordLoad(s, err)
	}
	return errors.Join(errs...)
}

func (h *Host) registerSources(name string, owner Configurable) error {
	var c Config
	err := owner.RegisterConfigSources(&c)
	c.closed = true
	if err != nil {
		return fmt.Errorf("configure %s: %w", name, err)
	}
	for _, s := range c.sources {
		s.owner = owner
	}
	h.sources = append(h.sources, c.sources...)
	return nil
}
