package record

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"countersign/internal/text/address"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

var phoneName = regexp.MustCompile(`phone|mobile|(^|[^a-z])(tel|cell|sms)($|[^a-z])`)

// phoneFields returns those of a table's sensitive and trusted fields whose names say that they hold a phone number.
func phoneFields(r *policy.Records) []string {
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Sensitive, r.Trusted))))
	return slices.DeleteFunc(names, func(name string) bool { return !phoneName.MatchString(name) })
}

func addCallingCode(r *policy.Records, fields map[string]any) {
	for _, name := range phoneFields(r) {
		if text, ok := fields[name].(string); ok && r.CallingCode != "" {
			fields[name] = address.International(text, r.CallingCode)
		}
	}
}

// checkPhones warns of a file's numbers that no message could be sent to.
func (t *Tables) checkPhones(ctx context.Context, r *policy.Records) error {
	names := phoneFields(r)
	if r.CallingCode != "" || r.Query != "" || len(names) == 0 {
		return nil
	}
	lines, err := query(t, r, func(store records.Remote, src records.Source) (map[string]uint32, error) {
		return store.Phones(ctx, src, names)
	})
	for _, name := range names {
		if line := lines[name]; line > 0 {
			err = errors.Join(err, warning(fmt.Sprintf(`%s:%d: %s has no calling code, so no message can go to it; give the table one, such as calling_code = "+1"`, r.Source, line, name)))
		}
	}
	return err
}
