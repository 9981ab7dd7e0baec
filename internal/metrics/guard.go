package metrics

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	expiring "k8s.io/apimachinery/pkg/util/cache"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
)

// verdictTTL is how long the review of a token is cached, and so how long a revoked token
// still works. The API server remembers a token for as long itself.
const verdictTTL = 10 * time.Second

// guard authenticates a scrape with a TokenReview, and authorizes it with a SubjectAccessReview. The
// filter of controller-runtime would bring much of the API server's own code onto every node.
type guard struct {
	next   http.Handler
	tokens authenticationclient.TokenReviewInterface
	access authorizationclient.SubjectAccessReviewInterface
	// verdicts holds an HTTP status for the digest of each recent token.
	verdicts *expiring.LRUExpireCache
}

func newGuard(config *rest.Config, next http.Handler) (http.Handler, error) {
	// Anyone who reaches the port can cause a review, so reviews have a rate limit of their own.
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 5, 10
	authentication, err := authenticationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	authorization, err := authorizationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &guard{next, authentication.TokenReviews(), authorization.SubjectAccessReviews(), expiring.NewLRUExpireCache(256)}, nil
}

// ServeHTTP implements http.Handler.
func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	status := http.StatusUnauthorized
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok && token != "" {
		status = g.verdict(ctx, token)
	}
	if status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	g.next.ServeHTTP(w, r)
}

func (g *guard) verdict(ctx context.Context, token string) int {
	key := sha256.Sum256([]byte(token))
	if known, ok := g.verdicts.Get(key); ok {
		return known.(int)
	}
	status, err := g.review(ctx, token)
	if err != nil {
		slog.Warn("Cannot check a scrape's token", "error", err)
		return http.StatusServiceUnavailable
	}
	g.verdicts.Add(key, status, verdictTTL)
	return status
}

func (g *guard) review(ctx context.Context, token string) (status int, err error) {
	identity, err := g.tokens.Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil || !identity.Status.Authenticated {
		return http.StatusUnauthorized, err
	}
	user := identity.Status.User
	question := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: "/metrics"},
	}
	for key, values := range user.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	answer, err := g.access.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
	if err != nil || !answer.Status.Allowed {
		return http.StatusForbidden, err
	}
	return http.StatusOK, nil
}
