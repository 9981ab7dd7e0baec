// Package metrics serves Prometheus metrics, for the operator and for the agent.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Samples collects the values of one scrape.
type Samples struct {
	out chan<- prometheus.Metric
	// sent holds each series, since a series that came twice would fail the scrape.
	sent map[string]bool
}

// Metric is a name, with the meaning and the labels that its series share.
type Metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// New returns a counter if the name ends in _total, and otherwise a gauge.
func New(name, help string, labels ...string) Metric {
	m := Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	return m
}

// Add adds a value, unless its series already has a value.
func (s Samples) Add(m Metric, value float64, labels ...string) {
	series := fmt.Sprintf("%p%q", m.desc, labels)
	if sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...); err == nil && !s.sent[series] {
		s.sent[series] = true
		s.out <- sample
	}
}

// Collector computes its values at each scrape, so that no series outlives its subject.
type Collector func(context.Context, Samples) error

// Describe implements prometheus.Collector.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (collect Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout/2)
	defer cancel()
	if err := collect(ctx, Samples{out, map[string]bool{}}); err != nil {
		slog.Warn("Some metrics are missing", "error", err)
	}
}

// Registry returns a registry of the collectors.
func Registry(collectors ...Collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	for _, collector := range collectors {
		registry.MustRegister(collector) // A Collector describes no metrics, so registering cannot fail.
	}
	return registry
}
