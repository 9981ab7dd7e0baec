package metrics

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"

	"riser.io/riser/internal/certificate"
)

// Options say where metrics are served, and to whom.
type Options struct {
	// Address is empty for nowhere.
	Address string
	// Open serves anyone, over HTTP. Otherwise metrics go over HTTPS to the bearers of a token that may get /metrics.
	Open bool
}

// scrapeTimeout bounds a scrape, which a stuck driver can block.
const scrapeTimeout = 8 * time.Second

// Serve serves /metrics until ctx ends.
func Serve(ctx context.Context, config *rest.Config, options Options, gatherer prometheus.Gatherer) error {
	if options.Address == "" {
		return nil
	}
	handler := promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, Timeout: scrapeTimeout, MaxRequestsInFlight: 4})
	var secure *tls.Config
	if !options.Open {
		var guardErr, keyErr error
		handler, guardErr = newGuard(config, handler)
		secure, keyErr = selfSigned()
		if err := errors.Join(guardErr, keyErr); err != nil {
			return fmt.Errorf("setting up the metrics' authentication: %w", err)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Address)
	if err != nil {
		return fmt.Errorf("serving metrics: %w", err)
	}
	if !options.Open {
		listener = tls.NewListener(listener, secure)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}

func selfSigned() (*tls.Config, error) {
	signed, key, err := certificate.SelfSigned("riser-metrics", time.Now(), 10*365*24*time.Hour)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(signed, key)
	return &tls.Config{Certificates: []tls.Certificate{pair}}, err
}
