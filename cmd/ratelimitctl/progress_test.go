package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgress_WritesOneLineAndErasesIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var terminal, file strings.Builder
		for w, enabled := range map[io.Writer]bool{&terminal: true, &file: false} {
			indicator := startProgress(w, enabled)
			indicator.keys.Add(42)
			time.Sleep(progressInterval * 3 / 2)
			indicator.stop()
		}
		if got := terminal.String(); got != "\rreading: 42 keys in 0s\x1b[K\r\x1b[K" || file.Len() > 0 {
			t.Errorf("got %q when enabled and %q when disabled; want one erased line, and no output", got, &file)
		}
	})
}
