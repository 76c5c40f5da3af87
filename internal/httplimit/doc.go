// Package httplimit implements the server side of rate limiting over HTTP: it writes rate limit headers and rejection
// bodies, and records the status that a handler sends.
package httplimit
