package valkeystore

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/ratelimiter/ratelimiter/internal/batcher"
)

// errorClass classifies the error of a script call.
type errorClass struct {
	err      error
	inDoubt  bool // the script may have changed keys
	noScript bool // the server lacks the script
	// keyRelated means that the script was rejected before it ran, possibly because of only some of its keys.
	keyRelated, crossSlot bool
	// callSpecific means that other calls may succeed, so the error must not open the breaker.
	callSpecific bool
	// These select the advice that the health check gives.
	readOnly, aclDenied, outOfMemory bool
}

// The wording of these errors differs between servers, and again inside a script.
var (
	aclErrorPattern       = regexp.MustCompile(`^NOPERM|ACL failure in script|user executing the script`)
	unknownCommandPattern = regexp.MustCompile(`(?i)unknown (\w+ )?command|not allowed from script|unsupported command`)
	outOfMemoryPattern    = regexp.MustCompile(`\bOOM\b`)
	notExecutedPattern    = regexp.MustCompile(`\b(READONLY|LOADING|CLUSTERDOWN|MASTERDOWN|TRYAGAIN|BUSY|NOAUTH|WRONGPASS|NOPERM|MISCONF|NOREPLICAS|OOM)\b`)
)

var errOutOfMemory = batcher.NewStoreError("OOM: the server is out of memory, and cannot store a new key")

func invalidReply(format string, args ...any) error {
	return batcher.NewStoreError("invalid script reply: " + fmt.Sprintf(format, args...))
}

func classifyError(cause error) errorClass {
	serverErr, fromServer := valkey.IsValkeyErr(cause)
	if !fromServer {
		dial, _ := errors.AsType[*net.OpError](cause)
		return errorClass{err: batcher.NewStoreError(cause.Error()), inDoubt: dial == nil || dial.Op != "dial"}
	}
	text := serverErr.Error()
	// The message may quote a key, so it is truncated at the first quotation mark.
	safe, _, cut := strings.Cut(text, " '")
	if cut {
		safe += " …"
	}
	class := errorClass{
		err:         batcher.NewStoreError(safe),
		inDoubt:     !notExecutedPattern.MatchString(safe),
		noScript:    strings.HasPrefix(text, "NOSCRIPT"),
		crossSlot:   strings.HasPrefix(text, "CROSSSLOT"),
		readOnly:    strings.Contains(safe, "READONLY"),
		aclDenied:   aclErrorPattern.MatchString(text),
		outOfMemory: outOfMemoryPattern.MatchString(safe),
	}
	class.callSpecific = class.aclDenied || class.outOfMemory || unknownCommandPattern.MatchString(safe)
	class.keyRelated = class.crossSlot || strings.HasPrefix(text, "NOPERM")
	return class
}
