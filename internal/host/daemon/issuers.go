package daemon

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"countersign/internal/host/config"
	"countersign/internal/request/oidc"
	"countersign/internal/worker/issuers"
	"countersign/internal/worker/rpc"
	"countersign/pkg/policy"
)

// verifierAt has a worker check tokens. A file of keys is read each time, so replacing it takes effect at once.
func verifierAt(worker rpc.Target, c *config.Config) oidc.Verifier {
	complain := &rate.Sometimes{Interval: time.Minute}
	return func(ctx context.Context, token string, named []policy.Issuer) (oidc.Claims, error) {
		check := issuers.Check{Token: token, Issuers: map[string]*string{}}
		for _, i := range named {
			check.Issuers[i.URL] = nil
			if i.Keys == "" {
				continue
			}
			keys, err := config.ReadFile(c.BesidePolicy(i.Keys))
			if err != nil {
				complain.Do(func() { slog.Warn("an issuer's keys cannot be read", "error", err) })
			}
			check.Issuers[i.URL] = &keys
		}
		return issuers.Verify.Call(ctx, worker, check)
	}
}
