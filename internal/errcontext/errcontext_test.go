package errcontext_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/errcontext"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
)

func TestStrip_NestedAndJoinedErrors(t *testing.T) {
	read := errcontext.Errorf("store", "read %q: %w", "store: key", io.EOF)
	err := errcontext.Prefix("host", errors.Join(errcontext.Suffix(read, "no retry"), fmt.Errorf("close: %w", errcontext.Prefix("peer", io.ErrClosedPipe))))

	assert.Equal(t, "message", err.Error(), "host: store: read \"store: key\": EOF (no retry)\nclose: peer: "+io.ErrClosedPipe.Error())
	assert.Equal(t, "stripped message", errcontext.Strip(err), "read \"store: key\": EOF\nclose: "+io.ErrClosedPipe.Error())
	assert.ErrorIs(t, err, io.EOF)
}
