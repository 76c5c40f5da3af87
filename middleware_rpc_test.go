package ratelimiter_test

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/binary"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
)

// encodeRPCFrame encodes one length-prefixed message of gRPC, gRPC-Web or a Connect stream.
func encodeRPCFrame(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func compressGzip(t testing.TB, text string) string {
	var compressed strings.Builder
	w := gzip.NewWriter(&compressed)
	assert.For(t).Must(io.WriteString(w, text))
	_ = w.Close()
	return compressed.String()
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// rpcResponse is an HTTP 200 response. Its headers are set before the body is written, and its trailers after.
type rpcResponse struct {
	contentType       string
	headers, trailers http.Header
	body              string
}

// newHandler returns a handler that sends the response, and calls write to send its body.
func (r rpcResponse) newHandler(write func(w io.Writer, body string)) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", r.contentType)
		maps.Copy(w.Header(), r.headers)
		if r.body != "" {
			write(w, r.body)
		}
		maps.Copy(w.Header(), r.trailers)
	}
}

func writeInOneCall(w io.Writer, body string) { _, _ = io.WriteString(w, body) }

// newRPCResponses returns a response in each wire format that carries an RPC code. connectCode is empty for a success.
// The message payloads resemble successful final frames, to detect a parser that ignores frame boundaries.
func newRPCResponses(t testing.TB, grpcCode, connectCode string) map[string]rpcResponse {
	encodeEachFrame := func(frames ...string) (text string) {
		for _, frame := range frames {
			text += encodeBase64(frame)
		}
		return text
	}
	messages := encodeRPCFrame(0, "") + encodeRPCFrame(0, encodeRPCFrame(0x80, "grpc-status: 0\r\n")+encodeRPCFrame(2, "{}"))
	status, trailers := []string{grpcCode}, "grpc-message: grpc-status: 0\r\nGrpc-Status:"+grpcCode+"\r\n"
	endStream := `{"metadata":{"error":["x"]}}`
	if connectCode != "" {
		endStream = `{"error":{"code":"` + connectCode + `","message":"no"}}`
	}
	return map[string]rpcResponse{
		"gRPC":                    {"application/grpc", http.Header{"Trailer": {"Grpc-Status"}}, http.Header{"Grpc-Status": status}, messages},
		"gRPC, undeclared":        {"application/grpc+proto", nil, http.Header{"Trailer:grpc-status": status}, messages},
		"gRPC, no body":           {"application/grpc", nil, http.Header{"Trailer:Grpc-Status": status}, ""},
		"gRPC-Web, trailers only": {"application/grpc-web", http.Header{"Grpc-Status": status}, nil, ""},
		"gRPC-Web":                {"application/grpc-web+proto", nil, nil, messages + encodeRPCFrame(0x80, trailers)},
		"gRPC-Web, gzip":          {"Application/gRPC-Web+json", nil, nil, messages + encodeRPCFrame(0x81, compressGzip(t, trailers))},
		"gRPC-Web, text":          {"application/grpc-web-text", nil, nil, encodeBase64(messages + encodeRPCFrame(0x80, trailers))},
		"gRPC-Web, padded text":   {"application/grpc-web-text+proto", nil, nil, encodeEachFrame(encodeRPCFrame(0, ""), encodeRPCFrame(0, "ab"), encodeRPCFrame(0x80, trailers))},
		"Connect":                 {"application/connect+json", nil, nil, messages + encodeRPCFrame(2, endStream)},
		"Connect, gzip":           {"application/connect+proto", nil, nil, messages + encodeRPCFrame(3, compressGzip(t, endStream))},
	}
}

func TestRefundIf_CountsFailedLoginsInEachRPCProtocol(t *testing.T) {
	rl := limitertest.Open(t, "memory://")
	cfg := newQuotaFormConfig(limitertest.NewQuota(t, rl, "login", newHourlyRule(3)))
	cfg.RefundIf = func(status int) bool { return status == http.StatusOK }
	success, failure := newRPCResponses(t, "0", ""), newRPCResponses(t, "16", "unauthenticated")
	for format := range success {
		assert.Equal(t, format+", success", countOKResponses(wrapHandler(t, cfg, success[format].newHandler(writeInOneCall)), newUserRequest(format), 50), 50)
		assert.Equal(t, format+", failure", countOKResponses(wrapHandler(t, cfg, failure[format].newHandler(writeInOneCall)), newUserRequest(format), 50), 3)
	}
}

// captureRefundIfStatus serves one request over TCP, and returns the status passed to RefundIf, or 0 if it is not called.
func captureRefundIfStatus(t *testing.T, wrapped bool, handler http.HandlerFunc) int {
	server, awaitRefund := startRefundServer(t, wrapped, handler)
	defer server.Close()
	resp := assert.For(t).Must(server.Client().Get(server.URL))
	defer resp.Body.Close()
	assert.For(t).Must(io.Copy(io.Discard, resp.Body))
	return awaitRefund()
}

func TestRefundIf_MapsRPCCodeToHTTPStatus(t *testing.T) {
	writers := map[string]func(io.Writer, string){
		"single write": writeInOneCall,
		"io.Copy":      func(w io.Writer, body string) { _, _ = io.CopyN(w, strings.NewReader(body), int64(len(body))) },
		"byte by byte": func(w io.Writer, body string) {
			for _, c := range []byte(body) {
				_, _ = w.Write([]byte{c})
			}
		},
	}
	for want, responses := range map[int]map[string]rpcResponse{
		200: newRPCResponses(t, "0", ""), 401: newRPCResponses(t, "16", "unauthenticated"), 503: newRPCResponses(t, "14", "unavailable"), 500: newRPCResponses(t, "99", "new"),
	} {
		for format, response := range responses {
			for writeMode, write := range writers {
				assert.Equal(t, format+", "+writeMode, captureRefundIfStatus(t, writeMode == "single write", response.newHandler(write)), want)
			}
		}
	}
}

func TestRefundIf_SkippedForUnknownRPCStatus(t *testing.T) {
	const success = "grpc-status: 0\r\n"
	for name, response := range map[string]rpcResponse{
		"no trailer":            {contentType: "application/grpc", body: encodeRPCFrame(0, "x")},
		"no final frame":        {contentType: "application/connect+json", body: encodeRPCFrame(0, "{}")},
		"truncated":             {contentType: "application/grpc-web", body: encodeRPCFrame(0x80, success+"a: b")[:22]},
		"invalid JSON":          {contentType: "application/connect+json", body: encodeRPCFrame(2, "{")},
		"invalid base64":        {contentType: "application/grpc-web-text", body: "!!!!" + encodeBase64(encodeRPCFrame(0x80, success))},
		"not gzip":              {contentType: "application/grpc-web", body: encodeRPCFrame(0x81, success)},
		"too long":              {contentType: "application/grpc-web", body: encodeRPCFrame(0x80, success+strings.Repeat("x", 1<<17))},
		"too long decompressed": {contentType: "application/grpc-web", body: encodeRPCFrame(0x81, compressGzip(t, success+strings.Repeat("x", 1<<17)))},
	} {
		assert.Equal(t, name, captureRefundIfStatus(t, false, response.newHandler(writeInOneCall)), 0)
	}
}

func TestRefundIf_SkippedAfterRPCTimeout(t *testing.T) {
	for line, want := range map[string]bool{
		"Grpc-Timeout: 1S": false, "Grpc-Timeout: 1M": true, "Grpc-Timeout: 99999999H": true, "Grpc-Timeout: S": true, "Grpc-Timeout: 1": true,
		"Connect-Timeout-Ms: 1000": false, "Connect-Timeout-Ms: 1001": true, "Connect-Timeout-Ms: -9999999999999999": false,
	} {
		limitertest.WithFakeClock(t, func(t *testing.T, rl *ratelimiter.RateLimiter) {
			called := false
			cfg := newQuotaFormConfig(limitertest.NewQuota(t, rl, "api", newHourlyRule(3)))
			cfg.RefundIf = func(int) bool { called = true; return true }
			slowHandler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })
			serveRequest(wrapHandler(t, cfg, slowHandler), newRequest("/", "User: user1", line))
			assert.Equal(t, line, called, want)
		})
	}
}

func TestRefundIf_SkippedAfterRPCClientDisconnect(t *testing.T) {
	cfg := newQuotaFormConfig(limitertest.NewQuota(t, limitertest.Open(t, "memory://"), "login", newHourlyRule(3)))
	cfg.RefundIf = func(status int) bool {
		t.Errorf("RefundIf was called with status %d, want no call", status)
		return true
	}
	for format, response := range newRPCResponses(t, "1", "canceled") {
		if response.body == "" {
			continue
		}
		ctx, disconnect := context.WithCancel(t.Context())
		assertStatuses(t, wrapHandler(t, cfg, response.newHandler(func(w io.Writer, body string) {
			flushResponse(t, w)
			disconnect()
			writeInOneCall(w, body)
		})), newUserRequest(format).WithContext(ctx), 200)
		disconnect()
	}
}
