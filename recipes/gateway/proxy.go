package main

import (
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimiter/ratelimiter"
	"github.com/ratelimiter/ratelimiter/recipes/internal/app"
)

// forwardedHeader matches the headers that backends trust as set by a proxy. Some backends treat _ as -.
var forwardedHeader = regexp.MustCompile(`(?i)^((x[-_])?(original[-_])?forwarded([-_].*)?|.*(real|client|connecting)[-_]ip)$`)

func (g *gateway) newProxy(cfg *config) (http.Handler, error) {
	// With a /128 prefix, a key is "ip:" followed by the client's full address.
	clientKey, err := g.limiter.ClientIPKey(ratelimiter.ClientIPConfig{TrustedProxies: cfg.TrustedProxies, IPv6Prefix: 128})
	if err != nil {
		return nil, err
	}
	baseProxy := httputil.ReverseProxy{
		Transport: g.transport,
		ErrorLog:  slog.NewLogLogger(g.log.Handler(), slog.LevelError),
		Rewrite: func(r *httputil.ProxyRequest) {
			for name := range r.Out.Header {
				if forwardedHeader.MatchString(name) {
					delete(r.Out.Header, name)
				}
			}
			r.SetURL(cfg.Backend.Parsed)
			r.SetXForwarded()
			r.Out.Header.Set("X-Forwarded-For", strings.TrimPrefix(clientKey(r.In), "ip:"))
			if cfg.isTrustedProxy(r.In) && r.In.Header.Get("X-Forwarded-Proto") == "https" {
				r.Out.Header.Set("X-Forwarded-Proto", "https")
			}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			status := app.BodyStatus(err, http.StatusBadGateway)
			if status == http.StatusBadGateway && r.Context().Err() == nil {
				g.log.Error("backend request failed", "error", err)
			}
			http.Error(w, http.StatusText(status), status)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := baseProxy
		// The backend's rate limit headers would be appended to the gateway's, giving each two values. The gateway's
		// are kept, unless the backend itself responds with 429.
		proxy.ModifyResponse = func(resp *http.Response) error {
			if resp.StatusCode == http.StatusTooManyRequests {
				clear(w.Header())
			}
			for name := range w.Header() {
				resp.Header.Del(name)
			}
			return nil
		}
		proxy.ServeHTTP(w, r)
	}), nil
}

func (cfg *config) isTrustedProxy(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && slices.ContainsFunc(cfg.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(peer.Addr()) })
}
