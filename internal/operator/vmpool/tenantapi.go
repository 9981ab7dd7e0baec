package vmpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Whoever writes a pool chooses its tenant, so all that a tenant can cost the operator is bounded.
const (
	// tenantTimeout is the deadline of a request.
	tenantTimeout = 10 * time.Second
	// maxAnswer and maxRefusal are in bytes. A refusal gets less because the client decodes it as any kind that it claims to be.
	maxAnswer, maxRefusal = 4 << 20, 64 << 10
	// maxItems bounds a list over all its pages.
	maxItems = 10_000
	pageSize = 50
)

var (
	errTooLarge = fmt.Errorf("an answer is larger than %d MiB", maxAnswer>>20)
	errTooMany  = fmt.Errorf("a list has more than %d items", maxItems)
	errGarbled  = errors.New("an answer is not from a Kubernetes API server")
)

// newTenantClient returns a client whose answers are bounded in size.
func newTenantClient(kubeconfig []byte) (kubernetes.Interface, error) {
	config, err := tenantConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.ContentType, config.WarningHandler = runtime.ContentTypeJSON, rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return limitedTransport{next} })
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, errors.New("its certificates or its server cannot be used")
	}
	return api, nil
}

type limitedTransport struct{ next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (l limitedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	limit := int64(maxAnswer)
	if response.StatusCode != http.StatusOK {
		limit = maxRefusal
	}
	response.Body = http.MaxBytesReader(nil, response.Body, limit)
	return response, nil
}

// page is part of a list. The items stay raw until they are counted, since the few bytes of an
// empty one would take a thousand as a Node or a Pod.
type page struct {
	Metadata struct{ ResourceVersion, Continue string }
	Items    []json.RawMessage
}

// readPage reads up to limit items of a resource.
func (t *tenant) readPage(ctx context.Context, resource, selector string, limit int, from string) (p page, err error) {
	ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
	defer cancel()
	group := t.api.CoreV1().RESTClient()
	if resource == certificateRequests {
		group = t.api.CertificatesV1().RESTClient()
	}
	body, err := group.Get().Resource(resource).
		Param("fieldSelector", selector).Param("limit", strconv.Itoa(limit)).Param("continue", from).Stream(ctx)
	if err != nil {
		return p, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return p, err
	}
	if json.Unmarshal(data, &p) != nil {
		return p, errGarbled
	}
	return p, nil
}

// list calls visit for each item of a resource, and returns the list's version.
func list[T any](ctx context.Context, t *tenant, resource, selector string, visit func(*T)) (version string, err error) {
	var p page
	for room := maxItems; ; {
		if p, err = t.readPage(ctx, resource, selector, pageSize, p.Metadata.Continue); err != nil {
			return "", err
		}
		// A short page counts as full, or empty ones could go on for ever.
		if room -= max(len(p.Items), pageSize); room < 0 {
			return "", errTooMany
		}
		for _, raw := range p.Items {
			var item T
			if json.Unmarshal(raw, &item) != nil {
				return "", errGarbled
			}
			visit(&item)
		}
		if p.Metadata.Continue == "" {
			return p.Metadata.ResourceVersion, nil
		}
	}
}

// causeOf says why a request failed. Whatever answers at a tenant's address is not quoted to the pool's readers.
func causeOf(err error) string {
	var (
		tooLarge *http.MaxBytesError
		refusal  apierrors.APIStatus
	)
	switch {
	case errors.As(err, &tooLarge):
		return errTooLarge.Error()
	case errors.Is(err, errTooMany), errors.Is(err, errGarbled):
		return err.Error()
	case errors.As(err, &refusal) && http.StatusText(int(refusal.Status().Code)) != "":
		return http.StatusText(int(refusal.Status().Code))
	default:
		return "no answer"
	}
}
