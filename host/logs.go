package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// LogSettings configures a host's logging. The zero value writes text at level info to standard error.
type LogSettings struct {
	// Format is "text" (the default) or "json".
	Format string
	Level  slog.Level
	// Writer receives the logs and the output of --help.
	Writer io.Writer
	// ConfigSource, if it has a Name, overrides Format and Level, and is reloadable. Its keys are format, level, and
	// levels, which maps a component's name to its level.
	ConfigSource Source
	// Logger, if set, replaces the host's own logger. It determines its own format and level.
	Logger *slog.Logger
}

// Logger returns a logger that adds the component's name to each record, and follows reloads of the format and levels.
// It may be called before Init.
func (h *Host) Logger(component string) *slog.Logger {
	logger := h.logs.settings.Logger
	if logger == nil {
		logger = slog.New(logHandler{h.logs, component, h.logs.text, h.logs.json})
	}
	return logger.With("component", component)
}

// logConfig is the settings struct of LogSettings.ConfigSource.
type logConfig struct {
	Format string                `json:"format"`
	Level  *slog.Level           `json:"level"`
	Levels map[string]slog.Level `json:"levels"`
}

// logManager is the Configurable that owns LogSettings.ConfigSource.
type logManager struct {
	settings   LogSettings
	out        io.Writer
	text, json slog.Handler
	current    atomic.Pointer[logConfig]
}

func newLogManager(settings LogSettings) *logManager {
	w := settings.Writer
	if w == nil {
		w = os.Stderr
	}
	file, ok := w.(*os.File)
	useColor := ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == ""
	l := &logManager{settings: settings, out: &lockedWriter{w: w}}
	l.text = tint.NewTextHandler(l.out, &tint.Options{NoColor: !useColor, ReplaceAttr: quoteControlChars})
	l.json = slog.NewJSONHandler(l.out, nil)
	l.current.Store(l.withDefaults(logConfig{}))
	return l
}

func (l *logManager) withDefaults(c logConfig) *logConfig {
	c.Format = strings.ToLower(cmp.Or(strings.TrimSpace(c.Format), l.settings.Format, "text"))
	c.Level = cmp.Or(c.Level, &l.settings.Level)
	return &c
}

func (c *logConfig) validate() error {
	if c.Format != "text" && c.Format != "json" {
		return fmt.Errorf("format: expected text or json, got %q", c.Format)
	}
	return nil
}

func (l *logManager) RegisterConfigSources(c *Config) error {
	if err := l.current.Load().validate(); err != nil {
		return err
	}
	source := l.settings.ConfigSource
	if source.Name == "" && source.Path == "" {
		return nil
	}
	if l.settings.Logger != nil {
		return errors.New("LogSettings.ConfigSource and LogSettings.Logger are both set; set only one")
	}
	return AddSource[logConfig](c, source)
}

func (l *logManager) OnConfigReload(_ string, cfg any) error {
	next := l.withDefaults(*cfg.(*logConfig))
	if err := next.validate(); err != nil {
		return err
	}
	l.current.Store(next)
	return nil
}

// logHandler has a handler for each format, so that an existing logger follows a reload of the format.
type logHandler struct {
	logs       *logManager
	component  string
	text, json slog.Handler
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	current := h.logs.current.Load()
	if componentLevel, ok := current.Levels[h.component]; ok {
		return level >= componentLevel
	}
	return level >= *current.Level
}

func (h logHandler) Handle(ctx context.Context, r slog.Record) error {
	if h.logs.current.Load().Format == "json" {
		return h.json.Handle(ctx, r)
	}
	return h.text.Handle(ctx, r)
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.text, h.json = h.text.WithAttrs(attrs), h.json.WithAttrs(attrs)
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.text, h.json = h.text.WithGroup(name), h.json.WithGroup(name)
	return h
}

// quoteControlChars quotes the values that tint would write unescaped: a message with a line break, and any value with
// a terminal escape sequence.
func quoteControlChars(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); kind != slog.KindString && kind != slog.KindAny {
		return a
	}
	text := a.Value.String()
	breaksMessage := a.Key == slog.MessageKey && strings.ContainsAny(text, "\r\n")
	if breaksMessage || strings.Contains(text, "\x1b") {
		return slog.String(a.Key, strconv.Quote(text))
	}
	return a
}

// lockedWriter lets the text and JSON handlers share a writer. Each handler serializes only its own writes.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Write(p)
}
