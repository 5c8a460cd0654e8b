package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"countersign/internal/host/supervisor"
	"countersign/internal/text/origin"
	"countersign/internal/worker"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/tools"
	"countersign/pkg/policy"
)

// ParseURL reads the URL of a remote server.
func ParseURL(text string) (origin.URL, error) {
	u, err := origin.Parse(text)
	if err != nil || u.Query != "" || u.Scheme != "https" && !u.Loopback() {
		return u, errors.New("--url must be an https URL with no query, or an http one on the broker's own machine")
	}
	return u, nil
}

func checkRemote(s Setup, secrets map[string]*policy.Secret) error {
	u, err := ParseURL(s.URL)
	if err != nil {
		return err
	}
	if s.Env != nil || s.Workspace != "none" {
		return errors.New("a remote server takes no --env and no --workspace")
	}
	for _, b := range s.Secrets {
		// guard "plugins: a secret goes only to a remote server of its origin"
		if !slices.Contains(secrets[b.Name].Origins, u.Origin()) {
			return fmt.Errorf("the policy gives this plugin the secret %s, which may not go to that origin", b.Name)
		}
	}
	return nil
}

// connect starts the worker of a remote server. It sends nothing.
func (h *Host) connect(ctx context.Context, s Setup, l launch) (*process, error) {
	u, err := ParseURL(s.URL)
	if err != nil {
		return nil, err
	}
	remote := &tools.Remote{URL: u.String(), Header: l.header, Route: egress.Route{Scheme: u.Scheme, Host: u.Host, Port: u.Port, Secret: len(l.header) > 0}}
	for _, text := range s.Addresses {
		if named, err := origin.Range(text); err == nil {
			remote.Route.Named = append(remote.Route.Named, named)
		}
	}
	client, err := h.workers.Start(ctx, supervisor.Spec{Setup: worker.Setup{Kind: worker.Egress, Roots: h.network.Roots, Remote: remote}, Of: u.Origin()})
	if err != nil {
		return nil, err
	}
	return &process{worker: client, stop: client.Kill, gone: client.Done()}, nil
}
