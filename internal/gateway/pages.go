package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// maxBatchText bounds the previews on a page of several requests. One alone is always shown whole.
const maxBatchText = 1 << 20

// page wraps what renders a page for a signed-in approver. Anyone else sees the same sign-in page, whatever they asked for.
func (g *gateway) page(show func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var err error = wire.Refusef(reasons.NotSignedIn, "")
		if sessionOf(r) != "" {
			err = show(w, r)
		}
		if err == nil {
			return
		}
		problem, status := problemOf(err)
		if status == http.StatusUnauthorized {
			render(w, http.StatusOK, "signin", nil)
		} else {
			render(w, status, "problem", problem)
		}
	}
}

func (g *gateway) overview(r *http.Request, after int64) (o relay.Overview, err error) {
	m := message("overview")
	m.After = after
	err = g.call(r, m, &o)
	return o, err
}

// now is a revision that no ledger has, so that an overview is not held.
const now = -1

func (g *gateway) queuePage(w http.ResponseWriter, r *http.Request) error {
	o, err := g.overview(r, now)
	if err == nil {
		render(w, http.StatusOK, "queue", o)
	}
	return err
}

// liveQueue is a long poll. It returns the part of the queue's page that changes.
func (g *gateway) liveQueue(w http.ResponseWriter, r *http.Request) error {
	after, _ := strconv.ParseInt(r.FormValue("after"), 10, 64) // Without one, it answers at once.
	o, err := g.overview(r, cmp.Or(after, now))
	if err == nil {
		render(w, http.StatusOK, "live", o)
	}
	return err
}

// review leads from the queue's check boxes to a page that shows each of those requests whole.
func review(w http.ResponseWriter, r *http.Request) {
	ids := slices.DeleteFunc(r.URL.Query()["id"], func(id string) bool { return !request.ValidID(id) })
	if len(ids) == 0 {
		http.Redirect(w, r, "/", http.StatusSeeOther)
		return
	}
	http.Redirect(w, r, relay.RequestPath+strings.Join(ids, ","), http.StatusSeeOther)
}

// requests is the page of one request, or of several to approve together.
type requests struct {
	relay.Overview
	Items      []shown
	Approvable []string // the ids that Approve covers
	Short      bool     // so the buttons may stay in view. Otherwise they come after all that must be read
	Next       string   // another request that waits for this approver
}

// shown is a request, and what the signed-in approver can do about it.
type shown struct {
	operator.Item
	Waits, Approvable, Unknown bool
	Why                        string // it waits, and is not approvable here
}

func (g *gateway) requestPage(w http.ResponseWriter, r *http.Request) error {
	ids := strings.Split(strings.ToLower(r.PathValue("ids")), ",")
	if len(ids) > audit.MaxBatch {
		return wire.Errorf(reasons.Invalid, "one approval covers at most %d requests; select fewer", audit.MaxBatch)
	}
	o, err := g.overview(r, now)
	if err != nil {
		return err
	}
	page, size := requests{Overview: o}, 0
	for i, id := range ids {
		if slices.Contains(ids[:i], id) {
			continue
		}
		m := message("show")
		m.ID = id
		var item operator.Item
		if err := g.call(r, m, &item); err != nil {
			return err
		}
		size += textSize(item)
		if len(ids) > 1 && size > maxBatchText {
			return wire.Errorf(reasons.TooLarge, "these requests are too long to show together; open them one at a time")
		}
		s := show(item, o.Approver)
		page.Items = append(page.Items, s)
		if s.Approvable {
			page.Approvable = append(page.Approvable, s.ID)
		}
	}
	page.Short = len(page.Items) == 1 && size < 600 && len(page.Items[0].Untraced) == 0
	for _, item := range o.Pending {
		if page.Next == "" && !slices.Contains(ids, item.ID) && show(item, o.Approver).Approvable {
			page.Next = item.ID
		}
	}
	render(w, http.StatusOK, "requests", page)
	return nil
}

// textSize counts a line feed as a whole line, so that a few bytes cannot push an effect out of sight.
func textSize(item operator.Item) (n int) {
	for _, f := range item.Preview {
		n += len(f.Label) + len(f.Value) + 40*strings.Count(f.Value, "\n")
	}
	return n
}

func show(item operator.Item, approver string) shown {
	s := shown{Item: item, Waits: item.Status == string(client.Pending), Unknown: item.Status == string(client.Unknown)}
	i := slices.IndexFunc(item.Approvers, func(a operator.Approver) bool { return a.Name == approver })
	switch {
	case !s.Waits || i < 0:
	case item.Approvers[i].State == "approved":
		s.Why = "You have approved this. It waits for another approver."
	case !slices.Contains(item.Approvers[i].Methods, policy.Passkey):
		s.Why = "The policy does not let a passkey approve this. Use countersign-approve."
	default:
		s.Approvable = true
	}
	return s
}
