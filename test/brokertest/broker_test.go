package brokertest_test

import (
	"os"
	"slices"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/testbed"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

func TestEachRoleIsLoggedAsItsAccountAndAnyOtherClientAsTheKernelSays(t *testing.T) {
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(client.Pending).ID
	b.As(brokertest.Oncall).Approve(id).Want(client.Done)
	b.As(brokertest.Stranger).Status(id).WantRefused("unknown_account")
	if _, err := client.New(b.Public).Status(t.Context(), id); err == nil {
		t.Fatal("this process's own account saw the request")
	}
	var uids []uint32
	for _, r := range b.Records(audit.Hold, audit.Approve, audit.Refuse) {
		uids = append(uids, *r.UID)
	}
	want := []uint32{uint32(testbed.Agent), uint32(testbed.Operator), uint32(testbed.Stranger), uint32(os.Geteuid())}
	if !slices.Equal(uids, want) {
		t.Fatalf("the log has uids %v, want %v", uids, want)
	}
}
